package ports

import (
	"net"
	"net/netip"
	"testing"
)

// Were the ports merely free, the kernel would pick dozens of them here.
func TestAReservedPortGoesOnlyToWhoeverNamesIt(t *testing.T) {
	for held, used := range map[string]string{"127.0.0.1": "127.0.0.1", "0.0.0.0": "127.0.0.11"} {
		reserved := map[uint16]bool{}
		for range 200 {
			port, err := Reserve(held)
			if err != nil {
				t.Fatal(err)
			}
			defer port.Release()
			reserved[port.Port()] = true
		}
		listen := func(port uint16) uint16 {
			listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(used), port)))
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
			return listener.Addr().(*net.TCPAddr).AddrPort().Port()
		}
		for range 2000 {
			if port := listen(0); reserved[port] {
				t.Fatalf("port %d, held on %s, was given away on %s", port, held, used)
			}
		}
		for port := range reserved {
			listen(port)
		}
	}
}
