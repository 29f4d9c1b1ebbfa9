package abi

import "slices"

func (m *Env) appendEnv(b []byte, field uint64) []byte {
	b, start := begin(b, field)
	b = appendTime(b, 1, m.Now)
	b = appendString(b, 2, m.Cluster)
	b = appendString(b, 3, m.Replica)
	return end(b, start)
}

func (r *reader) env(m *Env) {
	outer := r.enter()
	for r.next() {
		switch r.tag {
		case 1<<3 | varint:
			m.Now = r.time()
		case 2<<3 | delimited:
			m.Cluster = r.string()
		case 3<<3 | delimited:
			m.Replica = r.string()
		}
	}
	r.limit = outer
}

func (m *Backend) appendField(b []byte, field uint64) []byte {
	b, start := begin(b, field)
	b = appendString(b, 1, m.Address)
	b = appendString(b, 2, m.Hostname)
	b = appendString(b, 3, m.Version)
	return end(b, start)
}

func (r *reader) backend(m *Backend) {
	outer := r.enter()
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.Address = r.string()
		case 2<<3 | delimited:
			m.Hostname = r.string()
		case 3<<3 | delimited:
			m.Version = r.string()
		}
	}
	r.limit = outer
}

func (r *reader) backends(list []Backend) []Backend {
	list = append(list, Backend{})
	r.backend(&list[len(list)-1])
	return list
}

func (m *DiscoveryCandidate) appendField(b []byte, field uint64) []byte {
	b, start := begin(b, field)
	b = appendInt(b, 1, int32(m.Source))
	if m.Backend != (Backend{}) {
		b = m.Backend.appendField(b, 2)
	}
	b = appendBool(b, 3, m.Stale)
	b = appendInt(b, 4, m.GroupPriority)
	b = appendInt(b, 5, m.VersionPriority)
	b = appendStrings(b, 6, m.Resources)
	return end(b, start)
}

func (r *reader) candidate(m *DiscoveryCandidate) {
	outer := r.enter()
	for r.next() {
		switch r.tag {
		case 1<<3 | varint:
			m.Source = Source(r.num)
		case 2<<3 | delimited:
			r.backend(&m.Backend)
		case 3<<3 | varint:
			m.Stale = r.num != 0
		case 4<<3 | varint:
			m.GroupPriority = int32(r.num)
		case 5<<3 | varint:
			m.VersionPriority = int32(r.num)
		case 6<<3 | delimited:
			m.Resources = append(m.Resources, r.string())
		}
	}
	r.limit = outer
}

// candidates appends one, reusing the Resources of the one that was there before.
func (r *reader) candidates(list []DiscoveryCandidate) []DiscoveryCandidate {
	list = slices.Grow(list, 1)[:len(list)+1]
	last := &list[len(list)-1]
	*last = DiscoveryCandidate{Resources: last.Resources[:0]}
	r.candidate(last)
	return list
}
