package main

import (
	"context"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// patience bounds each wait for something that should be about to happen.
const patience = 2 * time.Minute

func (c *clients) await(done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextTimeout(c.ctx, 100*time.Millisecond, patience, true, done)
}

// watch follows the ConfigMaps as an informer does, but lists again only when a
// server says that it must: a list would paper over a missed event.
func (c *clients) watch(index int, version string) {
	configMaps := c.connect(c.front).CoreV1().ConfigMaps(namespace)
	see := func(item *corev1.ConfigMap, listed bool) {
		number, _ := strconv.ParseUint(item.ResourceVersion, 10, 64) // 0 is reported as out of order
		c.record(func(h *history) {
			h.watchers[index] = append(h.watchers[index], sighting{item.Name, number, time.Now(), listed})
		})
	}
	follow := func() error {
		stream, err := configMaps.Watch(c.ctx, metav1.ListOptions{ResourceVersion: version})
		if err != nil {
			return err
		}
		defer stream.Stop()
		for event := range stream.ResultChan() {
			item, ok := event.Object.(*corev1.ConfigMap)
			if !ok {
				return apierrors.FromObject(event.Object)
			}
			see(item, false)
			version = item.ResourceVersion
		}
		return nil
	}
	for more := true; more; more = sleep(c.ctx, 100*time.Millisecond) {
		if err := follow(); !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			continue
		}
		if list, err := configMaps.List(c.ctx, metav1.ListOptions{}); err == nil {
			for i := range list.Items {
				see(&list.Items[i], true)
			}
			version = list.ResourceVersion
		}
	}
}

// awaitWatchers makes one last object and waits until every watcher has seen it.
func (c *clients) awaitWatchers(direct kubernetes.Interface) error {
	last := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "last"}}
	if _, err := direct.CoreV1().ConfigMaps(namespace).Create(c.ctx, last, metav1.CreateOptions{}); err != nil {
		return err
	}
	// A watcher that never gets there shows in the history, as missed events.
	_ = c.await(func(context.Context) (done bool, _ error) {
		behind := func(log watcherLog) bool {
			return !slices.ContainsFunc(log, func(s sighting) bool { return s.name == last.Name })
		}
		c.record(func(h *history) { done = !slices.ContainsFunc(h.watchers, behind) })
		return done, nil
	})
	return c.ctx.Err()
}
