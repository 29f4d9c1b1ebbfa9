package ops_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
)

const kubeadmConfig = `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.0.0.11}
nodeRegistration: {name: cp-1, criSocket: "unix:///none.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v` + lab.New + `
encryptionAlgorithm: ECDSA-P256
`

func staticPod(t *testing.T, checkout string) corev1.PodSpec {
	var manifest corev1.Pod
	harness.Must(t, yaml.UnmarshalStrict(read(t, checkout, "deploy/kubeadm/policyhost.yaml"), &manifest))
	return manifest.Spec
}

// Mounting single files is sound only while kubeadm writes them before it starts
// the kubelet, and renews them in place.
func TestStaticPodMountsOnlyWhatItReadsAndFollowsKubeadm(t *testing.T) {
	checkout, err := harness.Root()
	harness.Must(t, err)
	reads := regexp.MustCompile(`(?m): (/etc/kubernetes/\S+)$`).FindAllStringSubmatch(string(read(t, checkout, "deploy/kubeadm/config.yaml")), -1)
	var files, mounted []string
	for _, match := range reads {
		files = append(files, match[1])
	}
	for _, v := range staticPod(t, checkout).Volumes {
		if filepath.Base(v.HostPath.Path) != "policyhost" {
			mounted = append(mounted, v.HostPath.Path)
		}
	}
	if slices.Sort(files); len(files) == 0 || !slices.Equal(files, slices.Sorted(slices.Values(mounted))) {
		t.Fatalf("the Pod mounts %q, and reads %q", mounted, files)
	}

	// kubeadm gets a folder for its root, and no network.
	isolated := []string{"--map-root-user", "--net"}
	if exec.Command("unshare", append(isolated, "true")...).Run() != nil {
		harness.LeaveOut(t, errors.New("running kubeadm needs unshare and user namespaces"))
	}
	node, program := t.TempDir(), harness.KubeProgram(t, lab.New, "kubeadm")
	write(t, []byte(kubeadmConfig), node, "init.yaml")
	write(t, []byte("Iface\n"), node, "proc/net/route")
	kubeadm := func(args string) string {
		return run(t, node, "unshare", slices.Concat(isolated, []string{program, "--rootfs", node}, strings.Fields(args))...)
	}
	for command, writer := range map[string]string{"init": "kubeconfig", "join": "control-plane-prepare"} {
		if earlier, _, found := strings.Cut(kubeadm(command+" --help"), "\nkubelet-start "); !found || !strings.Contains(earlier, "\n"+writer+" ") {
			t.Errorf("kubeadm %s no longer has the phase %s before kubelet-start", command, writer)
		}
	}
	kubeadm("init phase certs all --config /init.yaml")
	kubeadm("init phase kubeconfig all --config /init.yaml")

	p := pod{spec: staticPod(t, checkout), root: t.TempDir()}
	harness.Must(t, os.Mkdir(filepath.Join(node, "etc/kubernetes/policyhost"), 0o755))
	p.mountHostPaths(t, node)
	before := map[string][]byte{}
	for _, file := range files {
		before[file] = read(t, p.root, file)
	}
	kubeadm("certs renew all --config /init.yaml")
	for _, file := range files {
		now := read(t, p.root, file)
		if !bytes.Equal(now, read(t, node, file)) || bytes.Equal(now, before[file]) != (filepath.Base(file) == "ca.crt") {
			t.Errorf("the Pod does not see the renewal of %s", file)
		}
	}
}
