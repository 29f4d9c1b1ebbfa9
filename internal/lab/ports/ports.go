// Package ports reserves loopback ports for servers that start later, or that
// die and come back on the same address.
package ports

import (
	"fmt"
	"net/netip"
)

// Port is a reserved address. Connections to it are refused until a server
// listens there. On Linux the kernel gives it to nobody else until Release;
// other systems merely say that it was free.
type Port struct {
	netip.AddrPort
	release func()
}

// Reserve finds a free TCP port on ip.
func Reserve(ip string) (*Port, error) {
	addr, err := netip.ParseAddr(ip)
	if err != nil {
		return nil, fmt.Errorf("reserving a port: %w", err)
	}
	port, release, err := hold(addr)
	if err != nil {
		return nil, fmt.Errorf("reserving a port on %s: %w", ip, err)
	}
	return &Port{netip.AddrPortFrom(addr, port), release}, nil
}

// Release ends the reservation. A server that listens there is not affected.
func (p *Port) Release() { p.release() }
