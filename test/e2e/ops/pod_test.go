package ops_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

// pod stands in for a kubelet, of which the lab has none. It runs a Pod's one
// container with the unpacked image as its root, so the manifest's own paths
// and arguments are used. Only the two listen addresses are overridden.
type pod struct {
	spec  corev1.PodSpec
	root  string
	image oci.ImageConfig
}

// unpackImage follows the digests from the archive's index down to its layers.
func (w world) unpackImage(t *testing.T, archive string, spec corev1.PodSpec) pod {
	if !w.Leases {
		harness.LeaveOut(t, errors.New("running the image needs unshare and user namespaces"))
	}
	layout := t.TempDir()
	run(t, layout, "tar", "-xf", archive)
	blob := func(d oci.Descriptor) string {
		file := filepath.Join(layout, "blobs/sha256", d.Digest.Encoded())
		if data := read(t, file); fmt.Sprintf("%x", sha256.Sum256(data)) != d.Digest.Encoded() || int64(len(data)) != d.Size {
			t.Fatalf("the blob of %v does not match", d)
		}
		return file
	}
	var (
		index    oci.Index
		manifest oci.Manifest
		image    oci.Image
	)
	harness.Must(t, json.Unmarshal(read(t, layout, "index.json"), &index))
	harness.Must(t, json.Unmarshal(read(t, blob(index.Manifests[0])), &manifest))
	harness.Must(t, json.Unmarshal(read(t, blob(manifest.Config)), &image))
	if image.Config.User != "65532:65532" {
		t.Errorf("the image runs as %q", image.Config.User)
	}
	if name := index.Manifests[0].Annotations["io.containerd.image.name"]; name != spec.Containers[0].Image {
		t.Errorf("the Pod asks for %s, and the image is %s", spec.Containers[0].Image, name)
	}

	p := pod{spec, t.TempDir(), image.Config}
	for _, layer := range manifest.Layers {
		run(t, p.root, "tar", "--no-same-owner", "-xzf", blob(layer))
	}
	return p
}

// mountVolumes copies in the ConfigMaps and Secrets that the Pod names.
func (p pod) mountVolumes(t *testing.T, k *harness.Kubectl, namespace string) {
	volumes := map[string]corev1.Volume{}
	for _, v := range p.spec.Volumes {
		volumes[v.Name] = v
	}
	for _, mount := range p.spec.Containers[0].VolumeMounts {
		harness.Must(t, os.MkdirAll(p.root+mount.MountPath, 0o755))
		switch v := volumes[mount.Name]; {
		case v.ConfigMap != nil:
			for key, text := range get[corev1.ConfigMap](t, k, "-n", namespace, "configmap", v.ConfigMap.Name).Data {
				write(t, []byte(text), p.root, mount.MountPath, key)
			}
		case v.Secret != nil:
			for key, data := range get[corev1.Secret](t, k, "-n", namespace, "secret", v.Secret.SecretName).Data {
				write(t, data, p.root, mount.MountPath, key)
			}
		}
	}
}

// mountHostPaths gives the container what the Pod names on a node whose disk is
// the folder node, and nothing else. A hard link is like the mount of a file: it
// follows a write, and not a rename.
func (p pod) mountHostPaths(t *testing.T, node string) {
	for _, mount := range p.spec.Containers[0].VolumeMounts {
		source := p.spec.Volumes[slices.IndexFunc(p.spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })].HostPath
		from, to := node+source.Path, p.root+mount.MountPath
		harness.Must(t, os.MkdirAll(filepath.Dir(to), 0o755))
		switch *source.Type {
		case corev1.HostPathFile:
			harness.Must(t, os.Link(from, to))
		case corev1.HostPathDirectory:
			harness.Must(t, os.CopyFS(to, os.DirFS(from)))
		case corev1.HostPathDirectoryOrCreate:
			harness.Must(t, os.MkdirAll(to, 0o755))
		default:
			t.Fatalf("volume %s has the type %q", mount.Name, *source.Type)
		}
	}
}

func (p pod) prepare(t *testing.T, env ...string) *harness.Gateway {
	c := p.spec.Containers[0]
	user := *cmp.Or(c.SecurityContext.RunAsUser, p.spec.SecurityContext.RunAsUser)
	args := []string{"-i", "POLICYHOST_LISTEN=${LISTEN}", "POLICYHOST_ADMIN_LISTEN=${ADMIN}"}
	args = append(append(args, p.image.Env...), env...)
	args = append(args, harness.Program(t, "unshare"), fmt.Sprint("--map-user=", user), fmt.Sprint("--map-group=", user), "--root="+p.root)
	args = append(append(args, p.image.Entrypoint...), c.Args...)
	return harness.PrepareGateway(t, harness.GatewayOptions{Binary: "env", Args: args})
}

// awaitProbes waits until the container's probes pass, and checks that they
// name the port that its configuration gives to the admin listener.
func (p pod) awaitProbes(t *testing.T, g *harness.Gateway) {
	c := p.spec.Containers[0]
	var config struct{ Admin struct{ Listen string } }
	harness.Must(t, yaml.Unmarshal(read(t, p.root, c.Args[len(c.Args)-1]), &config))
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		if probe == nil {
			continue
		}
		port := probe.HTTPGet.Port.IntVal
		for _, named := range c.Ports {
			if named.Name == probe.HTTPGet.Port.StrVal {
				port = named.ContainerPort
			}
		}
		if want := fmt.Sprint(probe.HTTPGet.Host, ":", port); config.Admin.Listen != want {
			t.Errorf("a probe asks %s, and admin.listen is %s", want, config.Admin.Listen)
		}
		harness.Eventually(t, "the probe of "+probe.HTTPGet.Path, func() error {
			_, err := g.AdminGet(t.Context(), probe.HTTPGet.Path)
			return err
		})
	}
}

// assertNothingForbidden finds a right that the gateway wanted and did without.
func assertNothingForbidden(t *testing.T, g *harness.Gateway) {
	t.Helper()
	snapshot, err := g.AdminGet(t.Context(), "/status")
	harness.Must(t, err)
	if lines := linesWith(strings.ToLower(g.Log()+string(snapshot)), "forbidden"); len(lines) > 0 {
		t.Errorf("the gateway lacks a right: %s", lines)
	}
}

func get[T any](t *testing.T, k *harness.Kubectl, args ...string) (object T) {
	t.Helper()
	harness.Must(t, json.Unmarshal([]byte(k.Run(t, append([]string{"get", "-o", "json"}, args...)...)), &object))
	return object
}
