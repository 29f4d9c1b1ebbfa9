package catalog

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/policyhost/policyhost/abi"
)

// Registry holds an embedder's own groups, by source, group and version. It is
// safe for concurrent use, and its zero value is empty.
type Registry struct {
	mu         sync.Mutex
	versions   map[registered]version
	priorities map[registered]Origin // may precede their versions
	listeners  map[*func()]struct{}
	generation atomic.Uint64 // counts changes

	buildMu  sync.Mutex // makes concurrent readers share one rebuild
	built    atomic.Pointer[builtView]
	rebuilds atomic.Uint64
}

type registered struct {
	source abi.Source
	schema.GroupVersion
}

type builtView struct {
	*View
	generation uint64
}

// Handle lets a public type hold a Registry that the rest of this module can
// reach, with RegistryOf, and its users cannot. The type embeds it under an
// unexported alias.
type Handle struct{ r *Registry }

// NewHandle returns a Handle on a new Registry.
func NewHandle() Handle { return Handle{new(Registry)} }

func (h Handle) registry() *Registry { return h.r }

// RegistryOf returns the Registry of a *discovery.Manager that is not nil.
func RegistryOf(manager interface{ registry() *Registry }) *Registry { return manager.registry() }

func newVersion(v apidiscoveryv2.APIVersionDiscovery) version {
	return version{name: v.Version, freshness: v.Freshness, resources: newResourceList(v.Resources)}
}

// Add inserts or replaces a version. An identical one changes nothing.
func (r *Registry) Add(source abi.Source, group string, value apidiscoveryv2.APIVersionDiscovery) {
	key, v := registered{source, schema.GroupVersion{Group: group, Version: value.Version}}, newVersion(value)
	r.update(func() bool { return r.put(key, v) })
}

func (r *Registry) put(key registered, v version) (changed bool) {
	if old, ok := r.versions[key]; ok && old.equal(v) {
		return false
	}
	r.versions[key] = v
	return true
}

// SetPriority sets both priorities of a version, which need not exist yet.
func (r *Registry) SetPriority(gv schema.GroupVersion, origin Origin) {
	key := registered{origin.Source, gv}
	r.update(func() bool {
		old := r.origin(key)
		r.priorities[key] = origin
		_, exists := r.versions[key]
		return exists && old != origin
	})
}

// RemoveVersion drops a version and its priorities.
func (r *Registry) RemoveVersion(source abi.Source, gv schema.GroupVersion) {
	key := registered{source, gv}
	r.update(func() bool {
		_, exists := r.versions[key]
		if exists {
			delete(r.versions, key)
			delete(r.priorities, key)
		}
		return exists
	})
}

// RemoveGroup drops one source's versions of a group, and their priorities.
func (r *Registry) RemoveGroup(source abi.Source, group string) {
	r.update(func() bool {
		return r.drop(func(key registered) bool { return key.source == source && key.Group == group })
	})
}

// Replace makes groups all that one source has. The versions that remain keep
// their priorities.
func (r *Registry) Replace(source abi.Source, groups []apidiscoveryv2.APIGroupDiscovery) {
	next := map[registered]version{}
	for _, g := range groups {
		for _, v := range g.Versions {
			next[registered{source, schema.GroupVersion{Group: g.Name, Version: v.Version}}] = newVersion(v)
		}
	}
	r.update(func() bool {
		changed := r.drop(func(key registered) bool {
			_, remains := next[key]
			return key.source == source && !remains
		})
		for key, v := range next {
			changed = r.put(key, v) || changed
		}
		return changed
	})
}

func (r *Registry) drop(matches func(registered) bool) (changed bool) {
	before := len(r.versions)
	maps.DeleteFunc(r.versions, func(key registered, _ version) bool { return matches(key) })
	maps.DeleteFunc(r.priorities, func(key registered, _ Origin) bool { return matches(key) })
	return len(r.versions) != before
}

// update runs edit under the lock, and then the listeners outside it.
func (r *Registry) update(edit func() (changed bool)) {
	var listeners []*func()
	r.mu.Lock()
	if r.versions == nil {
		r.versions, r.priorities, r.listeners = map[registered]version{}, map[registered]Origin{}, map[*func()]struct{}{}
	}
	if edit() {
		r.generation.Add(1)
		listeners = slices.Collect(maps.Keys(r.listeners))
	}
	r.mu.Unlock()
	for _, changed := range listeners {
		(*changed)()
	}
}

// OnChange calls changed after every change, on the goroutine that made it,
// until cancel is called.
func (r *Registry) OnChange(changed func()) (cancel func()) {
	r.update(func() bool {
		r.listeners[&changed] = struct{}{}
		return false
	})
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.listeners, &changed)
	}
}

// View returns the registry's own groups, the lowest source winning. It is
// built on demand and kept until the next change.
func (r *Registry) View() *View {
	if b := r.built.Load(); b != nil && b.generation == r.generation.Load() {
		return b.View
	}
	r.buildMu.Lock()
	defer r.buildMu.Unlock()
	// Read before the contents, so that a change in between is not missed.
	generation := r.generation.Load()
	in := Input{Local: r}
	if b := r.built.Load(); b != nil {
		if b.generation == generation {
			return b.View
		}
		in.Previous = b.View
	}
	v := Merge(in)
	v.hasRoots = true
	r.built.Store(&builtView{v, generation})
	r.rebuilds.Add(1)
	return v
}

// Rebuilds counts the times that View had to build.
func (r *Registry) Rebuilds() uint64 { return r.rebuilds.Load() }

func (r *Registry) origin(key registered) Origin {
	origin, ok := r.priorities[key]
	if !ok {
		origin = defaultOrigin(key.Group)
		origin.Source = key.source
	}
	return origin
}

// candidates returns each group-version's descriptions, lowest source first.
func (r *Registry) candidates() map[schema.GroupVersion][]candidate {
	if r == nil {
		return map[schema.GroupVersion][]candidate{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make(map[schema.GroupVersion][]candidate, len(r.versions))
	for key, v := range r.versions {
		list := append(all[key.GroupVersion], candidate{version: v, Origin: r.origin(key), known: true, local: true, healthy: true})
		slices.SortFunc(list, func(a, b candidate) int { return cmp.Compare(a.Source, b.Source) })
		all[key.GroupVersion] = list
	}
	return all
}
