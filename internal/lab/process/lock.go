package process

import (
	"os"
	"path/filepath"
	"syscall"
)

// Exclusively runs f while no other process or goroutine does so for lockFile.
func Exclusively(lockFile string, f func() error) error {
	if err := os.MkdirAll(filepath.Dir(lockFile), 0o755); err != nil {
		return err
	}
	lock, err := os.OpenFile(lockFile, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return &os.PathError{Op: "lock", Path: lockFile, Err: err}
	}
	return f()
}
