// Package browser drives a real, headless Chromium for tests of the admin page.
package browser

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

// Browser is one Chromium process.
type Browser struct{ ctx context.Context }

// Start runs Chromium until the test ends.
func Start(t testing.TB) *Browser {
	t.Helper()
	program := harness.Program(t, "chromium")
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]),
		chromedp.ExecPath(program), chromedp.StartTimeout(harness.Patience), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("hide-scrollbars", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // as root it starts no other way
	}
	allocator, stopProcess := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopProcess)
	ctx, closeBrowser := chromedp.NewContext(allocator)
	t.Cleanup(closeBrowser)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("starting Chromium: %v", err)
	}
	return &Browser{ctx}
}

// Tab is one open page.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// Open loads url in a tab of its own. An exception or a breach of the page's
// content policy fails the test.
func (b *Browser) Open(t testing.TB, url string) *Tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(b.ctx)
	messages := chromedp.Console(ctx)
	var reader sync.WaitGroup
	reader.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" {
				t.Errorf("the page logged: %v", m)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		reader.Wait()
	})
	tab := &Tab{t, ctx}
	tab.Resize(1280, 800)
	run(tab, chromedp.Navigate(url))
	return tab
}

func run[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, harness.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		tab.t.Fatal(err)
	}
	return value
}

// Eval returns the value of a JavaScript expression, as a string.
func (tab *Tab) Eval(expression string) string {
	tab.t.Helper()
	return run(tab, chromedp.Evaluate[string]("String("+expression+")"))
}

// WaitFor waits until a JavaScript expression is truthy.
func (tab *Tab) WaitFor(expression string) {
	tab.t.Helper()
	// Not chromedp.Poll, which compiles a string in the page, against its content policy.
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	deadline := time.After(harness.Patience)
	for tab.Eval("Boolean("+expression+")") != "true" {
		select {
		case <-ticker.C:
		case <-deadline:
			tab.t.Fatalf("never true: %s\nThe page reads:\n%s", expression, tab.Eval("document.body.innerText"))
		}
	}
}

// WaitText waits until the element that selector finds visibly holds each text.
func (tab *Tab) WaitText(selector string, texts ...string) {
	tab.t.Helper()
	for _, text := range texts {
		tab.WaitFor(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, text))
	}
}

// Type presses keys, which go to whatever has the focus.
func (tab *Tab) Type(keys string) {
	tab.t.Helper()
	run(tab, chromedp.KeyEvent(keys))
}

// Resize sets the size of the viewport.
func (tab *Tab) Resize(width, height int64) {
	tab.t.Helper()
	run(tab, chromedp.EmulateViewport(width, height))
}

// Prefer sets the user's colour scheme to light or dark.
func (tab *Tab) Prefer(scheme string) {
	tab.t.Helper()
	run(tab, chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		return err
	}))
}

// Screenshot saves the whole page as NAME.png in the folder that $SCREENSHOTS
// names. Without that variable it does nothing.
func (tab *Tab) Screenshot(name string) {
	tab.t.Helper()
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		if err := os.WriteFile(dir+"/"+name+".png", run(tab, chromedp.FullScreenshot(100)), 0o644); err != nil {
			tab.t.Fatal(err)
		}
	}
}
