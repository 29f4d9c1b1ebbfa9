package main

import (
	"crypto/md5"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// passwd has useradd, and procps the kill with which the unit reloads.
const control = `Package: policyhost
Version: %s
Architecture: %s
Maintainer: The policyhost project
Installed-Size: %d
Depends: passwd, procps
Recommends: ca-certificates
Section: net
Priority: optional
Description: Kubernetes API gateway with WebAssembly policies
 Stands where a load balancer would, in front of several kube-apiservers,
 and sends each request to one that is ready and serves its API.
`

// debianPackage returns an ar archive of the three members that deb(5) describes.
func (r release) debianPackage(binary []byte, goarch string) ([]byte, error) {
	const conffile = "etc/policyhost/config.yaml"
	data := r.newTree()
	data.add("usr/bin/policyhost", 0o755, binary)
	data.copy(conffile, "deploy/debian/config.yaml")
	data.copy("usr/lib/systemd/system/policyhost.service", "deploy/debian/policyhost.service")
	data.copy("usr/share/doc/policyhost/copyright", "LICENSE")
	for _, folder := range []string{"docs", "deploy/monitoring", "deploy/kubeadm"} {
		data.copy("usr/share/doc/policyhost/"+folder, folder)
	}

	var sums []byte
	kibibytes := 0
	for _, name := range slices.Sorted(maps.Keys(data.entries)) {
		e := data.entries[name]
		kibibytes += len(e.data)/1024 + 1
		if !e.mode.IsDir() && name != conffile {
			sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(e.data), name)
		}
	}
	meta := r.newTree()
	meta.add("control", 0o644, fmt.Appendf(nil, control, debianVersion(r.version), goarch, kibibytes))
	meta.add("conffiles", 0o644, []byte("/"+conffile+"\n"))
	meta.add("md5sums", 0o644, sums)
	for _, script := range []string{"postinst", "prerm", "postrm"} {
		meta.copy(script, "deploy/debian/"+script)
	}

	metaArchive, metaErr := compress(meta.tar("./"))
	dataArchive, dataErr := compress(data.tar("./"))
	out := []byte("!<arch>\n")
	member := func(name string, content []byte) {
		out = fmt.Appendf(out, "%-16s%-12d%-6d%-6d%-8s%-10d`\n%s", name, r.time.Unix(), 0, 0, "100644", len(content), content)
		if len(content)%2 == 1 {
			out = append(out, '\n')
		}
	}
	member("debian-binary", []byte("2.0\n"))
	member("control.tar.gz", metaArchive)
	member("data.tar.gz", dataArchive)
	return out, errors.Join(metaErr, dataErr)
}

// debianVersion makes dpkg sort a pre-release before its release, and the
// commits after a tag, as git describe counts them, after that tag.
func debianVersion(version string) string {
	version = regexp.MustCompile(`-(\d+)-g`).ReplaceAllString(version, "+$1.g")
	return strings.ReplaceAll(strings.TrimPrefix(version, "v"), "-", "~")
}
