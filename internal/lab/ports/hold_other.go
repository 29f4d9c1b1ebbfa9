//go:build !linux

package ports

import (
	"net"
	"net/netip"
)

// hold cannot keep the port: here a bound socket would shut the server out too.
func hold(ip netip.Addr) (port uint16, release func(), err error) {
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1}) // or a firewall would ask the user
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err != nil {
		return 0, nil, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).AddrPort().Port(), func() {}, nil
}
