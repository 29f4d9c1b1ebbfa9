package abi

import (
	"time"
	"unicode/utf8"
	"unsafe"
)

// appendCommon is a fast path for appendAny, and returns false where that would
// write anything else. While every tag and length is one ASCII byte, a single
// check of all the output stands for a check of each string.
func (m *RouteRequest) appendCommon(b []byte) ([]byte, bool) {
	start, lengths := len(b), 0
	put := func(field byte, s string) {
		if s != "" {
			b = append(append(b, field<<3|delimited, byte(len(s))), s...)
			lengths |= len(s)
		}
	}
	put(2, m.Verb)
	put(3, m.Group)
	put(4, m.Version)
	put(5, m.Resource)
	put(6, m.Subresource)
	put(7, m.Namespace)
	put(8, m.UserAgent)
	put(9, m.User)
	for _, group := range m.Groups {
		if group == "" {
			return nil, false
		}
		put(10, group)
	}
	for i := range m.Candidates {
		b = append(b, 11<<3|delimited, 0)
		inner, backend := len(b), &m.Candidates[i]
		put(1, backend.Address)
		put(2, backend.Hostname)
		put(3, backend.Version)
		b[inner-1] = byte(len(b) - inner)
		lengths |= len(b) - inner
	}
	return b, lengths < utf8.RuneSelf && utf8.Valid(b[start:])
}

// decodeCommon is a fast path for the one message that is decoded on every
// request. It returns false at the first thing that a host would not normally
// send, valid or not, or if a list would have to grow, and leaves that message
// to the general reader.
//
// It is one loop over local variables because, in wasm, every call and every
// access through a pointer costs several bounds checks.
func (m *RouteRequest) decodeCommon(b []byte) bool {
	const inEnv, inBackend = 1 << 8, 2 << 8 // added to the tags of nested fields
	var (
		nested  int
		limit   = len(b)
		backend *Backend
		now     int64
		ignored string
		// Slicing one string spares the check that unsafe.String makes by a call.
		text = unsafe.String(unsafe.SliceData(b), len(b))
	)
	for pos := 0; pos < len(b); {
		if pos == limit {
			nested, limit = 0, len(b)
		}
		if pos+1 >= limit {
			return false
		}
		tag, num := int(b[pos]), uint64(b[pos+1])
		if pos += 2; num >= 0x80 {
			num &= 0x7f
			for shift, more := uint(7), true; more; shift, pos = shift+7, pos+1 {
				if pos >= limit || shift == 63 {
					return false
				}
				num |= uint64(b[pos]&0x7f) << (shift & 63)
				more = b[pos] >= 0x80
			}
		}
		if tag&0x87 != delimited {
			if nested|tag != inEnv|1<<3|varint {
				return false
			}
			now = int64(num)
			continue
		}
		if num > uint64(limit-pos) || tag>>3 == 0 {
			return false
		}

		to := &ignored
		switch nested | tag&^7 {
		case 1 << 3:
			nested, limit = inEnv, pos+int(num)
			continue
		case inEnv | 2<<3:
			to = &m.Cluster
		case inEnv | 3<<3:
			to = &m.Replica
		case 2 << 3:
			to = &m.Verb
		case 3 << 3:
			to = &m.Group
		case 4 << 3:
			to = &m.Version
		case 5 << 3:
			to = &m.Resource
		case 6 << 3:
			to = &m.Subresource
		case 7 << 3:
			to = &m.Namespace
		case 8 << 3:
			to = &m.UserAgent
		case 9 << 3:
			to = &m.User
		case 10 << 3:
			n := len(m.Groups)
			if n >= cap(m.Groups) {
				return false
			}
			m.Groups = m.Groups[:n+1]
			to = &m.Groups[n]
		case 11 << 3:
			n := len(m.Candidates)
			if n >= cap(m.Candidates) {
				return false
			}
			m.Candidates = m.Candidates[:n+1]
			backend, nested, limit = &m.Candidates[n], inBackend, pos+int(num)
			backend.Address, backend.Hostname, backend.Version = backend.Address[:0], backend.Hostname[:0], backend.Version[:0]
			continue
		case inBackend | 1<<3:
			to = &backend.Address
		case inBackend | 2<<3:
			to = &backend.Hostname
		case inBackend | 3<<3:
			to = &backend.Version
		}
		*to = text[pos : pos+int(num)]
		pos += int(num)
	}
	if now != 0 {
		m.Now = time.Unix(0, now).UTC()
	}
	return true
}
