package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteAtomic replaces path so that a reader, or a restart after a crash, finds
// either the old content or the new. The folder must exist. The file has
// exactly the permissions perm, whatever the umask.
func WriteAtomic(path string, data []byte, perm fs.FileMode) error {
	if err := replace(path, data, perm); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func replace(path string, data []byte, perm fs.FileMode) error {
	dir := filepath.Dir(path)
	temp, err := os.CreateTemp(dir, "."+filepath.Base(path)+".tmp-*")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err == nil {
		err = temp.Chmod(perm)
	}
	if err = errors.Join(err, syncAndClose(temp)); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		return err
	}
	// The rename is durable only once the folder is.
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return syncAndClose(folder)
}

func syncAndClose(f *os.File) error {
	return errors.Join(f.Sync(), f.Close())
}
