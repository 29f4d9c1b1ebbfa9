package ports

import (
	"errors"
	"net"
	"syscall"
	"testing"
)

func TestAServerCanComeAndGoOnAReservedPort(t *testing.T) {
	port, err := Reserve("127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	defer port.Release()
	for range 2 {
		if _, err := net.Dial("tcp", port.String()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("with no server, dialling gave %v", err)
		}
		listener, err := net.Listen("tcp", port.String())
		if err != nil {
			t.Fatal(err)
		}
		listener.Close()
	}
}
