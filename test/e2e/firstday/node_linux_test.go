package firstday

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/process"
)

const (
	endpointIP     = "10.0.0.10"
	endpoint       = endpointIP + ":8443"
	bootstrapToken = "abcdef.0123456789abcdef"
)

const initConfig = `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
nodeRegistration: {name: %s, criSocket: "unix:///none.sock"}
bootstrapTokens: [{token: ` + bootstrapToken + `}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v` + lab.New + `
controlPlaneEndpoint: ` + endpoint + `
encryptionAlgorithm: ECDSA-P256
`

// node is a machine. Its disk is a folder that kubeadm takes as its root.
type node struct {
	name, ip, root string
	group          *process.Group
}

func newNode(t *testing.T, group *process.Group, name, ip string) *node {
	n := &node{name: name, ip: ip, root: filepath.Join(group.Dir, name), group: group}
	n.write(t, "/init.yaml", fmt.Sprintf(initConfig, ip, name))
	n.write(t, "/proc/net/route", "Iface\n") // kubeadm wants to see for itself that there is no default route
	return n
}

func (n *node) write(t *testing.T, path, content string) {
	t.Helper()
	harness.Must(t, os.MkdirAll(filepath.Dir(n.root+path), 0o700))
	harness.Must(t, os.WriteFile(n.root+path, []byte(content), 0o600))
}

func (n *node) read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(n.root + path)
	harness.Must(t, err)
	return string(data)
}

// rebase makes the absolute paths in text lead to the node's disk.
func (n *node) rebase(text string) string {
	return strings.NewReplacer("/etc/kubernetes", n.root+"/etc/kubernetes", "/var/lib", n.root+"/var/lib").Replace(text)
}

func (n *node) kubeadm(t *testing.T, args string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), harness.KubeProgram(t, lab.New, "kubeadm"), append(strings.Fields(args), "--rootfs", n.root)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("kubeadm %s on %s: %v\n%s%s", args, n.name, err, out, &stderr)
	}
	return string(out)
}

func (n *node) initPhases(t *testing.T, phases ...string) {
	t.Helper()
	for _, phase := range phases {
		n.kubeadm(t, "init phase "+phase+" --config /init.yaml")
	}
}

// kubectl uses one of the kubeconfigs that kubeadm wrote, in place.
func (n *node) kubectl(t *testing.T, kubeconfig string) *harness.Kubectl {
	return &harness.Kubectl{Program: harness.KubeProgram(t, lab.New, "kubectl"), Kubeconfig: n.root + "/etc/kubernetes/" + kubeconfig}
}

// runStaticPod does the kubelet's part: it runs the command in kubeadm's manifest.
func (n *node) runStaticPod(t *testing.T, name, program string, flags ...string) *process.Process {
	t.Helper()
	var pod corev1.Pod
	harness.Must(t, yaml.Unmarshal([]byte(n.rebase(n.read(t, "/etc/kubernetes/manifests/"+name+".yaml"))), &pod))
	command := append([]string{program}, pod.Spec.Containers[0].Command[1:]...)
	cmd := lab.WithHostname(n.name, append(command, flags...)...)
	cmd.Env = append(os.Environ(), "GOGC=300")
	started, err := n.group.Start(n.name+"-"+name, cmd)
	harness.Must(t, err)
	return started
}

// runAPIServer starts it again if it gives up while starting, as the kubelet would.
func (n *node) runAPIServer(t *testing.T) *process.Process {
	t.Helper()
	client := clientFor(t, n.kubectl(t, "scheduler.conf").Kubeconfig)
	for attempt := 1; ; attempt++ {
		server := n.runStaticPod(t, "kube-apiserver", harness.KubeProgram(t, lab.New, "kube-apiserver"), "--bind-address="+n.ip)
		err := server.Await(t.Context(), process.AnswersOK(client, "https://"+n.address()+"/readyz"))
		if err == nil || server.Running() || attempt == 3 {
			harness.Must(t, err)
			return server
		}
	}
}

func (n *node) address() string { return n.ip + ":6443" }

func clientFor(t *testing.T, kubeconfig string) *http.Client {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	harness.Must(t, err)
	client, err := rest.HTTPClientFor(config)
	harness.Must(t, err)
	return client
}
