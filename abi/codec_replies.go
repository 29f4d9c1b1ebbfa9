package abi

// Append appends the encoded message to b.
func (m *ConfigureReply) Append(b []byte) []byte {
	b = appendString(b, 1, m.Error)
	b = appendString(b, 2, m.Name)
	b = appendString(b, 3, m.Version)
	b = appendStrings(b, 4, m.Hooks)
	return b
}

// Decode replaces m with the message in b.
func (m *ConfigureReply) Decode(b []byte) error {
	*m = ConfigureReply{Hooks: m.Hooks[:0]}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.Error = r.string()
		case 2<<3 | delimited:
			m.Name = r.string()
		case 3<<3 | delimited:
			m.Version = r.string()
		case 4<<3 | delimited:
			m.Hooks = append(m.Hooks, Hook(r.string()))
		}
	}
	return r.err
}

// Append appends the encoded message to b. It always appends something.
func (m *LeaseReply) Append(b []byte) []byte {
	b = appendPresent(b, 1, m.Reason)
	b = appendBool(b, 2, m.Valid)
	b = appendInt(b, 3, m.RecheckAfter)
	return b
}

// Decode replaces m with the message in b.
func (m *LeaseReply) Decode(b []byte) error {
	*m = LeaseReply{}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.Reason = r.string()
		case 2<<3 | varint:
			m.Valid = r.num != 0
		case 3<<3 | varint:
			m.RecheckAfter = r.duration()
		}
	}
	return r.err
}

// Append appends the encoded message to b. It always appends something.
func (m *DiscoveryReply) Append(b []byte) []byte {
	b = appendPresent(b, 1, m.Reason)
	b = appendIndexes(b, 2, m.Candidates)
	return b
}

// Decode replaces m with the message in b.
func (m *DiscoveryReply) Decode(b []byte) error {
	*m = DiscoveryReply{Candidates: m.Candidates[:0]}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.Reason = r.string()
		case 2<<3 | delimited, 2<<3 | varint:
			m.Candidates = r.indexes(m.Candidates)
		}
	}
	return r.err
}

// Append appends the encoded message to b. It always appends something.
func (m *HealthReply) Append(b []byte) []byte {
	b = appendPresent(b, 1, m.Reason)
	b = appendBool(b, 2, m.Keep)
	b = appendInt(b, 3, m.Delay)
	b = appendInt(b, 4, m.Timeout)
	b = appendBytes(b, 5, m.State)
	return b
}

// Decode replaces m with the message in b.
func (m *HealthReply) Decode(b []byte) error {
	*m = HealthReply{State: m.State[:0]}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.Reason = r.string()
		case 2<<3 | varint:
			m.Keep = r.num != 0
		case 3<<3 | varint:
			m.Delay = r.duration()
		case 4<<3 | varint:
			m.Timeout = r.duration()
		case 5<<3 | delimited:
			m.State = append(m.State[:0], r.bytes()...)
		}
	}
	return r.err
}

// Append appends the encoded message to b. It always appends something.
func (m *TokenReply) Append(b []byte) []byte {
	b = appendPresent(b, 1, m.Reason)
	b = appendTime(b, 2, m.RefreshAt)
	return b
}

// Decode replaces m with the message in b.
func (m *TokenReply) Decode(b []byte) error {
	*m = TokenReply{}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.Reason = r.string()
		case 2<<3 | varint:
			m.RefreshAt = r.time()
		}
	}
	return r.err
}

// Append appends the encoded message to b. It always appends something.
func (m *RouteReply) Append(b []byte) []byte {
	b = appendPresent(b, 1, m.Reason)
	b = appendIndexes(b, 2, m.Candidates)
	b = appendUint(b, 3, uint64(m.Status))
	b = appendInt(b, 4, m.RetryAfter)
	return b
}

// Decode replaces m with the message in b.
func (m *RouteReply) Decode(b []byte) error {
	*m = RouteReply{Candidates: m.Candidates[:0]}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.Reason = r.string()
		case 2<<3 | delimited, 2<<3 | varint:
			m.Candidates = r.indexes(m.Candidates)
		case 3<<3 | varint:
			m.Status = uint32(r.num)
		case 4<<3 | varint:
			m.RetryAfter = r.duration()
		}
	}
	return r.err
}
