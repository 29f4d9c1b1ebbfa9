package proxy

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

// watch is one response. Unlike an informer it never reconnects, so a cut shows.
type watch struct {
	io.ReadCloser
	events *json.Decoder
}

type event struct {
	Type   string
	Object object
}

// openWatch returns once the headers have come. The watch ends with ctx.
func openWatch(ctx context.Context, client *http.Client, url string) (*watch, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("GET %s: %s %s", url, response.Status, body)
	}
	return &watch{response.Body, json.NewDecoder(response.Body)}, nil
}

func mustWatch(t *testing.T, client *http.Client, url string) *watch {
	t.Helper()
	w, err := openWatch(patient(t), client, url)
	harness.Must(t, err)
	return w
}

func (w *watch) next() (e event, err error) {
	err = w.events.Decode(&e)
	return e, err
}

// expect checks that the next change is the creation of name.
func (w *watch) expect(name string) error {
	for {
		e, err := w.next()
		switch {
		case err != nil:
			return fmt.Errorf("the watch ended before %s: %w", name, err)
		case e.Type == "ADDED" && e.Object.Metadata.Name == name:
			return nil
		case e.Type != "BOOKMARK":
			return fmt.Errorf("got %s %s, want ADDED %s", e.Type, e.Object.Metadata.Name, name)
		}
	}
}

// openWatches opens n on a collection, as a token and a certificate in turn.
func (w *world) openWatches(t *testing.T, url string, n int) []*watch {
	t.Helper()
	clients := []*http.Client{w.client(t, keys.Admin()), w.client(t, keys.Caller{Cert: w.Admin})}
	from := decode[object](t, harness.Get(t, w.admin, url+"?resourceVersion=0")).Metadata.ResourceVersion
	ctx, watches := patient(t), make([]*watch, n)
	var opening errgroup.Group
	opening.SetLimit(32)
	for i := range watches {
		opening.Go(func() (err error) {
			watches[i], err = openWatch(ctx, clients[i%2], url+"?watch=true&resourceVersion="+from)
			return err
		})
	}
	harness.Must(t, opening.Wait())
	return watches
}

// expectDelivery creates an object, which every watch must then report.
func (w *world) expectDelivery(t *testing.T, watches []*watch, maps, name string) {
	t.Helper()
	w.create(t, maps, named(name))
	for _, watch := range watches {
		harness.Must(t, watch.expect(name))
	}
}

func (w *world) testWatchesUnderRefusals(t *testing.T) {
	maps := w.namespace(t, "refusals")
	watches := w.openWatches(t, w.gateway.URL()+maps, 20)
	anonymous, wrong := w.client(t, keys.Caller{}), w.client(t, keys.Caller{Token: "wrong"})
	for round := range 10 {
		// Reads, watches and writes may each travel on connections of their own.
		for _, c := range []call{get(maps), get(maps + "?watch=true"), get("/apis"), {method: http.MethodPost, path: maps, body: named("x")}} {
			for range 3 {
				expect(t, send(t, anonymous, c.method, w.gateway.URL()+c.path, c.body), http.StatusForbidden, "system:anonymous")
				expect(t, send(t, wrong, c.method, w.gateway.URL()+c.path, c.body), http.StatusUnauthorized, "")
			}
		}
		w.expectDelivery(t, watches, maps, fmt.Sprint("round-", round))
	}
}

func (w *world) testManyWatches(t *testing.T) {
	maps := w.namespace(t, "many")
	watches := w.openWatches(t, w.gateway.URL()+maps, 2000)
	w.expectDelivery(t, watches, maps, "first")
	w.expectDelivery(t, watches, maps, "second")
}

func residentBytes(t *testing.T, pid int) int {
	t.Helper()
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	harness.Must(t, err)
	kib, err := strconv.Atoi(strings.TrimSpace(string(out)))
	harness.Must(t, err)
	return kib << 10
}

func (w *world) testStalledReader(t *testing.T) {
	g, maps := serve(t, harness.Config(w.Lab), 2), w.namespace(t, "stalled")
	before := residentBytes(t, g.PID())
	shared := w.client(t, keys.Admin())
	for _, client := range []*http.Client{shared, w.client(t, keys.Caller{Token: keys.AdminToken, HTTP1: true})} {
		for range 3 {
			mustWatch(t, client, g.URL()+"/api/v1/namespaces/default/pods/app/log?container=flood&follow=true")
			mustWatch(t, client, g.URL()+maps+"?watch=true")
		}
	}

	// This one shares its connections, on both sides, with those that stall.
	reader := mustWatch(t, shared, g.URL()+maps+"?watch=true")
	for i := range 16 {
		name := fmt.Sprint("large-", i)
		body := fmt.Sprintf(`{"metadata": {"name": %q}, "data": {"k": %q}}`, name, strings.Repeat("x", 512<<10))
		expect(t, send(t, shared, http.MethodPost, g.URL()+maps, body), http.StatusCreated, "")
		harness.Must(t, reader.expect(name))
	}

	for last, tick := int64(-1), time.Tick(time.Second); last != w.kubelet.flooded.Load(); <-tick {
		last = w.kubelet.flooded.Load()
	}
	flooded, grown := w.kubelet.flooded.Load(), residentBytes(t, g.PID())-before
	t.Logf("the kubelet could send %d MiB, and the gateway grew by %d MiB", flooded>>20, grown>>20)
	if flooded >= floodLimit/2 || grown > 128<<20 {
		t.Error("the gateway took in what its clients did not read")
	}
}
