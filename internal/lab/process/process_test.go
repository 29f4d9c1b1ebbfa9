package process

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const parentVariable = "PROCESS_TEST_PARENT"

func TestMain(m *testing.M) {
	if os.Getenv(parentVariable) != "" {
		beAParent()
	}
	goleak.VerifyTestMain(m)
}

// beAParent starts a child and a grandchild that hold its standard output, and
// then dies without a chance to clean up.
func beAParent() {
	g, err := NewGroup("process-test")
	if err != nil {
		panic(err)
	}
	child := exec.Command("sh", "-c", "sleep 120 & sleep 120")
	child.Stdout = os.Stdout
	if _, err := g.Start("child", child); err != nil {
		panic(err)
	}
	fmt.Println(g.Dir)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

func TestChildrenAndTheirFolderGoWhenTheParentIsKilled(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	parent := exec.Command(os.Args[0])
	parent.Env, parent.Stdout = append(os.Environ(), parentVariable+"=1"), writer
	if err := parent.Run(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("the parent ended with %v", err)
	}
	writer.Close()

	deadline := time.Now().Add(time.Minute)
	_ = reader.SetReadDeadline(deadline)
	output := bufio.NewReader(reader)
	dir, _ := output.ReadString('\n')
	if _, err := io.ReadAll(output); err != nil || dir == "" {
		t.Fatalf("a child of %q still holds the pipe: %v", dir, err)
	}
	for ; time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(strings.TrimSpace(dir)); err != nil {
			return
		}
	}
	t.Errorf("%s is still there", dir)
}

func TestAwaitQuotesTheLogOfAProcessThatDied(t *testing.T) {
	g, err := NewGroup("process-test")
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	p, err := g.Start("server", exec.Command("sh", "-c", "echo unknown flag >&2; exit 3"))
	if err != nil {
		t.Fatal(err)
	}
	err = p.Await(t.Context(), func(context.Context) error { return errors.New("refused") })
	if err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "unknown flag") {
		t.Errorf("got %v", err)
	}
}
