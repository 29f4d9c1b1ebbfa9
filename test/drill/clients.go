package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

const (
	namespace = "drill"
	// fixed names a ConfigMap, and later a DeviceClass, that always exist.
	fixed = "fixed"
	// writeLabel holds the name of the operation that made an object.
	writeLabel = "drill/write"
	// nameMark comes before that name at the end of the operation's User-Agent.
	nameMark = " operation="
)

// clients is the load: client-go with its usual retries, through the front.
// All use a token, since HAProxy in HTTP mode cannot carry a certificate on.
type clients struct {
	settings
	lab   *lab.Lab
	front string

	// Readers and writers stop first. The others run on while the result is read.
	ctx, loadCtx     context.Context
	cancel, stopLoad context.CancelFunc
	load, others     sync.WaitGroup

	newAPIs  atomic.Bool
	sequence atomic.Int64

	mu      sync.Mutex
	history history
}

func newClients(ctx context.Context, l *lab.Lab, front string, s settings) *clients {
	c := &clients{settings: s, lab: l, front: front, history: history{watchers: make([]watcherLog, s.clients)}}
	c.ctx, c.cancel = context.WithCancel(ctx)
	c.loadCtx, c.stopLoad = context.WithCancel(c.ctx)
	return c
}

func (c *clients) close() {
	c.cancel()
	c.load.Wait()
	c.others.Wait()
}

func (c *clients) record(edit func(*history)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit(&c.history)
}

// config is that of a client with a connection of its own.
func (c *clients) config(address string) *rest.Config {
	config := c.lab.RESTConfig(address, keys.Admin())
	config.Dial = (&net.Dialer{}).DialContext // keeps client-go from sharing the transport
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return tracer{next} })
	return config
}

func (c *clients) connect(address string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(c.config(address))
}

type operationKey struct{}

// tracer counts the requests that an operation takes, and names it in them so
// that it can be found in an access log.
type tracer struct{ next http.RoundTripper }

func (t tracer) RoundTrip(r *http.Request) (*http.Response, error) {
	if op, ok := r.Context().Value(operationKey{}).(*operation); ok {
		op.attempts++
		r = r.Clone(r.Context())
		r.Header.Set("User-Agent", r.UserAgent()+nameMark+op.name)
	}
	return t.next.RoundTrip(r)
}

func (c *clients) start() error {
	core := c.connect(c.lab.Servers[0].Address).CoreV1()
	_, err := core.Namespaces().Create(c.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	first, err := core.ConfigMaps(namespace).Create(c.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fixed}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	if err := errors.Join(c.startManager(), c.startLeader()); err != nil {
		return err
	}
	for i := range c.clients {
		c.others.Go(func() { c.watch(i, first.ResourceVersion) })
		c.load.Go(c.read)
		c.load.Go(c.write)
	}
	c.load.Go(c.writeFamilies)
	return nil
}

// useNewAPIs adds the APIs that only an upgraded server has to the load.
func (c *clients) useNewAPIs(upgraded *lab.Server) error {
	_, err := c.connect(upgraded.Address).ResourceV1().DeviceClasses().
		Create(c.ctx, &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: fixed}}, metav1.CreateOptions{})
	c.newAPIs.Store(err == nil)
	return err
}

// do times one call. The call is left to finish even if the load is stopped.
func (c *clients) do(name string, call func(context.Context) error) operation {
	op := operation{name: name, span: span{start: time.Now()}}
	ctx, cancel := context.WithTimeout(context.WithValue(c.ctx, operationKey{}, &op), c.timeout)
	defer cancel()
	op.err = call(ctx)
	op.end = time.Now()
	if op.err == nil {
		c.record(func(h *history) { h.retries += op.attempts - 1 })
	}
	return op
}

func errorOf[T any](_ T, err error) error { return err }

func (c *clients) read() {
	client := c.connect(c.front)
	reads := []struct {
		name  string
		isNew bool
		call  func(context.Context) error
	}{
		{"a ConfigMap", false, func(ctx context.Context) error {
			return errorOf(client.CoreV1().ConfigMaps(namespace).Get(ctx, fixed, metav1.GetOptions{}))
		}},
		{"a DeviceClass", true, func(ctx context.Context) error {
			return errorOf(client.ResourceV1().DeviceClasses().Get(ctx, fixed, metav1.GetOptions{}))
		}},
		{"namespaces", false, func(ctx context.Context) error {
			return errorOf(client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{}))
		}},
		{"volumeattributesclasses", true, func(ctx context.Context) error {
			return errorOf(client.StorageV1().VolumeAttributesClasses().List(ctx, metav1.ListOptions{}))
		}},
	}
	// A fixed rotation could fall in step with a round robin.
	for sleep(c.loadCtx, c.rest) {
		if read := reads[rand.IntN(len(reads))]; !read.isNew || c.newAPIs.Load() {
			op := c.do(read.name, read.call)
			c.record(func(h *history) { h.reads = append(h.reads, op) })
		}
	}
}

// create records one write, and reports whether it was acknowledged.
func (c *clients) create(kind string, owners []metav1.OwnerReference, call func(context.Context, metav1.ObjectMeta) error) bool {
	name := fmt.Sprintf("%s-%d", kind, c.sequence.Add(1))
	op := c.do(name, func(ctx context.Context) error {
		return call(ctx, metav1.ObjectMeta{GenerateName: name + "-", Labels: map[string]string{writeLabel: name}, OwnerReferences: owners})
	})
	op.dependent = owners != nil
	c.record(func(h *history) { h.writes = append(h.writes, op) })
	return op.err == nil
}

func (c *clients) createConfigMap(client kubernetes.Interface, owners ...metav1.OwnerReference) {
	c.create("configmap", owners, func(ctx context.Context, meta metav1.ObjectMeta) error {
		return errorOf(client.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: meta}, metav1.CreateOptions{}))
	})
}

func (c *clients) write() {
	client := c.connect(c.front)
	for sleep(c.loadCtx, 5*c.rest) {
		c.createConfigMap(client)
	}
}

// writeFamilies makes owners of a kind that only upgraded servers have, each
// with a dependent. The garbage collector deletes the dependent if it is told
// 404 when it looks the owner up.
func (c *clients) writeFamilies() {
	client := c.connect(c.front)
	for sleep(c.loadCtx, 25*c.rest) {
		var owner *resourcev1.DeviceClass
		if c.newAPIs.Load() && c.create("deviceclass", nil, func(ctx context.Context, meta metav1.ObjectMeta) (err error) {
			owner, err = client.ResourceV1().DeviceClasses().Create(ctx, &resourcev1.DeviceClass{ObjectMeta: meta}, metav1.CreateOptions{})
			return err
		}) {
			c.createConfigMap(client, metav1.OwnerReference{APIVersion: "resource.k8s.io/v1", Kind: "DeviceClass", Name: owner.Name, UID: owner.UID})
		}
	}
}

// finish stops the load, and completes the history with what is really stored.
func (c *clients) finish() (*history, error) {
	c.stopLoad()
	c.load.Wait()
	direct := c.connect(c.lab.Servers[0].Address)
	if err := c.awaitCollector(direct); err != nil {
		return nil, err
	}

	ours := metav1.ListOptions{LabelSelector: writeLabel}
	configMaps, err := direct.CoreV1().ConfigMaps(namespace).List(c.ctx, ours)
	if err != nil {
		return nil, err
	}
	classes, err := direct.ResourceV1().DeviceClasses().List(c.ctx, ours)
	if err != nil {
		return nil, err
	}
	var stored []object
	for _, item := range configMaps.Items {
		stored = append(stored, object{name: item.Name, write: item.Labels[writeLabel], watched: true})
	}
	for _, item := range classes.Items {
		stored = append(stored, object{name: item.Name, write: item.Labels[writeLabel]})
	}
	if err := c.awaitWatchers(direct); err != nil {
		return nil, err
	}
	c.close()
	c.history.stored = stored
	return &c.history, nil
}
