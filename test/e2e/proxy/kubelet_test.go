package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"sync/atomic"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

// floodLimit is far more than all the buffers on the way can hold.
const floodLimit = 1 << 30

// kubelet stands in for a node, with the libraries that real ones stream with.
// Its containers are all one folder.
type kubelet struct {
	dir string
	// logLines are written to whoever follows the log. An empty one ends it.
	logLines chan string
	// flooded counts what the container named flood has been able to log.
	flooded atomic.Int64
}

func (k *kubelet) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/{verb}/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("verb") == "containerLogs" {
			k.serveLog(w, r)
			return
		}
		options, err := remotecommand.NewOptions(r)
		switch protocols := remotecommand.SupportedStreamingProtocols; {
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadRequest)
		case r.PathValue("verb") == "exec":
			remotecommand.ServeExec(w, r, k, "", "", "", r.URL.Query()["command"], options, time.Hour, harness.Patience, protocols)
		default:
			remotecommand.ServeAttach(w, r, k, "", "", "", options, time.Hour, harness.Patience, protocols)
		}
	})
	mux.HandleFunc("/portForward/{namespace}/{pod}", func(w http.ResponseWriter, r *http.Request) {
		portforward.ServePortForward(w, r, k, "", "", &portforward.V4Options{}, time.Hour, harness.Patience, portforward.SupportedProtocols)
	})
	return mux
}

func (k *kubelet) serveLog(w http.ResponseWriter, r *http.Request) {
	if r.PathValue("container") == "flood" {
		for chunk := make([]byte, 32<<10); k.flooded.Add(int64(len(chunk))) < floodLimit; {
			if _, err := w.Write(chunk); err != nil {
				break
			}
		}
		return
	}
	for {
		w.(http.Flusher).Flush()
		select {
		case line := <-k.logLines:
			if line == "" {
				return
			}
			fmt.Fprintln(w, line)
		case <-r.Context().Done():
			return
		}
	}
}

// ExecInContainer runs the command in the container's folder.
func (k *kubelet) ExecInContainer(ctx context.Context, _, _, _ string, command []string, in io.Reader, out, errOut io.WriteCloser,
	_ bool, _ <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = k.dir, in, out, errOut
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return utilexec.CodeExitError{Err: err, Code: exit.ExitCode()}
	}
	return err
}

// AttachContainer answers each line of input.
func (k *kubelet) AttachContainer(_ context.Context, _, _, _ string, in io.Reader, out, _ io.WriteCloser,
	_ bool, _ <-chan remotecommand.TerminalSize,
) error {
	return answerLines(in, out, "container")
}

// PortForward answers each line that is sent to a port.
func (k *kubelet) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	defer stream.Close()
	return answerLines(stream, stream, fmt.Sprint("port ", port))
}

func answerLines(in io.Reader, out io.Writer, who string) error {
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		fmt.Fprintf(out, "%s got %s\n", who, lines.Text())
	}
	return lines.Err()
}
