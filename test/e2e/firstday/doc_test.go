// Package firstday follows docs/kubeadm.md with the real kubeadm: the gateway
// starts on an empty machine, and a cluster is then built through it.
package firstday
