// Package process runs child processes that never outlive their parent, however
// it ends, and gives them a folder that goes with them.
package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// reaper is told the live process groups, all on one line, whenever they
// change. Its input ends when the parent closes it or dies, and no signal
// handler could promise as much.
const reaper = `trap '' HUP INT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done
command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }`

// Group is a temporary folder and the processes that work in it.
type Group struct {
	Dir string

	reaper *exec.Cmd
	mu     sync.Mutex
	orders io.WriteCloser // nil once closed
	live   []*Process
}

// NewGroup makes a folder whose name starts with prefix. End it with Close.
func NewGroup(prefix string) (*Group, error) {
	dir, err := os.MkdirTemp("", prefix+"-")
	if err != nil {
		return nil, err
	}
	g := &Group{Dir: dir, reaper: exec.Command("/bin/sh", "-c", reaper, "reaper", dir)}
	g.reaper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if g.orders, err = g.reaper.StdinPipe(); err == nil {
		err = g.reaper.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the shell that cleans up %s: %w", dir, err), os.Remove(dir))
	}
	return g, nil
}

// Start runs cmd. Any output that cmd does not send elsewhere is appended to
// <name>.log in the group's folder.
func (g *Group) Start(name string, cmd *exec.Cmd) (*Process, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.orders == nil {
		return nil, fmt.Errorf("starting %s: its group is closed", name)
	}
	p := &Process{Name: name, LogFile: filepath.Join(g.Dir, name+".log"), cmd: cmd, exited: make(chan struct{})}
	log, err := os.OpenFile(p.LogFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if p.logStart, err = log.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	// A group of its own keeps the terminal's Ctrl-C from it, and takes in its children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	g.setLive(append(g.live, p))
	go func() {
		defer close(p.exited)
		p.err = cmd.Wait()
		g.mu.Lock()
		defer g.mu.Unlock()
		g.setLive(slices.DeleteFunc(g.live, func(other *Process) bool { return other == p }))
	}()
	return p, nil
}

func (g *Group) setLive(live []*Process) {
	g.live = live
	if g.orders == nil {
		return
	}
	var line []any
	for _, p := range live {
		line = append(line, p.PID())
	}
	_, _ = fmt.Fprintln(g.orders, line...) // Close does not depend on the reaper
}

// Logs returns the last lines of each log in the folder.
func (g *Group) Logs(lines int) string {
	var out strings.Builder
	entries, _ := os.ReadDir(g.Dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".log" {
			data, _ := os.ReadFile(filepath.Join(g.Dir, entry.Name()))
			fmt.Fprintf(&out, "==> %s <==\n%s\n", entry.Name(), tail(string(data), lines))
		}
	}
	return out.String()
}

// Close kills the processes, waits for them and removes the folder.
func (g *Group) Close() {
	g.mu.Lock()
	orders, live := g.orders, slices.Clone(g.live)
	g.orders = nil
	g.mu.Unlock()
	if orders == nil {
		return
	}
	for _, p := range live {
		p.Kill()
	}
	_, _ = fmt.Fprintln(orders) // the IDs may soon be others'
	_ = orders.Close()
	_ = g.reaper.Wait()
	_ = os.RemoveAll(g.Dir)
}

// Process is one run of a program.
type Process struct {
	Name, LogFile string

	cmd      *exec.Cmd
	logStart int64
	exited   chan struct{}
	err      error
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL to the process and its children, and waits for it.
func (p *Process) Kill() {
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
	}
	<-p.exited
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait returns what exec.Cmd.Wait does, unless ctx ends first.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.exited:
		return p.err
	case <-ctx.Done():
		return fmt.Errorf("%s is still running: %w", p.Name, context.Cause(ctx))
	}
}

// Log returns what this run has written so far.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.LogFile)
	return string(data[min(p.logStart, int64(len(data))):])
}

// Tail returns the last lines of Log, for an error to quote.
func (p *Process) Tail() string { return tail(p.Log(), 15) }

func tail(text string, lines int) string {
	all := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
