package ports

import (
	"net/netip"
	"os"
	"syscall"
)

// hold binds a socket and never listens on it. Linux then skips the port when
// it picks a free one, yet lets a server that sets SO_REUSEADDR ask for it by
// number, as every Go program and HAProxy do.
func hold(ip netip.Addr) (port uint16, release func(), err error) {
	family, local := syscall.AF_INET6, syscall.Sockaddr(&syscall.SockaddrInet6{Addr: ip.As16()})
	if ip.Is4() {
		family, local = syscall.AF_INET, &syscall.SockaddrInet4{Addr: ip.As4()}
	}
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, err
	}
	socket := os.NewFile(uintptr(fd), "reserved port")
	release = func() { _ = socket.Close() }
	if err = syscall.Bind(fd, local); err == nil {
		err = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	}
	if err == nil {
		local, err = syscall.Getsockname(fd)
	}
	if err != nil {
		release()
		return 0, nil, err
	}
	if v4, ok := local.(*syscall.SockaddrInet4); ok {
		return uint16(v4.Port), release, nil
	}
	return uint16(local.(*syscall.SockaddrInet6).Port), release, nil
}
