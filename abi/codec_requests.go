package abi

// Append appends the encoded message to b.
func (m *ConfigureRequest) Append(b []byte) []byte {
	b = appendString(b, 1, string(m.Hook))
	b = appendBytes(b, 2, m.Settings)
	return b
}

// Decode replaces m with the message in b.
func (m *ConfigureRequest) Decode(b []byte) error {
	*m = ConfigureRequest{Settings: m.Settings[:0]}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.Hook = Hook(r.string())
		case 2<<3 | delimited:
			m.Settings = append(m.Settings[:0], r.bytes()...)
		}
	}
	return r.err
}

// Append appends the encoded message to b.
func (m *LeaseRequest) Append(b []byte) []byte {
	b = m.appendEnv(b, 1)
	b = appendString(b, 2, m.Name)
	b = appendString(b, 3, m.Namespace)
	b = appendMap(b, 4, m.Labels)
	b = appendMap(b, 5, m.Annotations)
	b = appendString(b, 6, m.Holder)
	b = appendTime(b, 7, m.RenewTime)
	b = appendInt(b, 8, m.Duration)
	b = appendInt(b, 9, m.Silence)
	b = appendString(b, 10, m.Selector)
	b = appendString(b, 11, m.OwnID)
	return b
}

// Decode replaces m with the message in b.
func (m *LeaseRequest) Decode(b []byte) error {
	clear(m.Labels)
	clear(m.Annotations)
	*m = LeaseRequest{Labels: m.Labels, Annotations: m.Annotations}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			r.env(&m.Env)
		case 2<<3 | delimited:
			m.Name = r.string()
		case 3<<3 | delimited:
			m.Namespace = r.string()
		case 4<<3 | delimited:
			m.Labels = r.entry(m.Labels)
		case 5<<3 | delimited:
			m.Annotations = r.entry(m.Annotations)
		case 6<<3 | delimited:
			m.Holder = r.string()
		case 7<<3 | varint:
			m.RenewTime = r.time()
		case 8<<3 | varint:
			m.Duration = r.duration()
		case 9<<3 | varint:
			m.Silence = r.duration()
		case 10<<3 | delimited:
			m.Selector = r.string()
		case 11<<3 | delimited:
			m.OwnID = r.string()
		}
	}
	return r.err
}

// Append appends the encoded message to b.
func (m *DiscoveryRequest) Append(b []byte) []byte {
	b = m.appendEnv(b, 1)
	b = appendString(b, 2, m.Group)
	b = appendString(b, 3, m.Version)
	for i := range m.Candidates {
		b = m.Candidates[i].appendField(b, 4)
	}
	for i := range m.Members {
		b = m.Members[i].appendField(b, 5)
	}
	return b
}

// Decode replaces m with the message in b.
func (m *DiscoveryRequest) Decode(b []byte) error {
	*m = DiscoveryRequest{Candidates: m.Candidates[:0], Members: m.Members[:0]}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			r.env(&m.Env)
		case 2<<3 | delimited:
			m.Group = r.string()
		case 3<<3 | delimited:
			m.Version = r.string()
		case 4<<3 | delimited:
			m.Candidates = r.candidates(m.Candidates)
		case 5<<3 | delimited:
			m.Members = r.backends(m.Members)
		}
	}
	return r.err
}

// Append appends the encoded message to b.
func (m *HealthRequest) Append(b []byte) []byte {
	b = m.appendEnv(b, 1)
	b = appendInt(b, 2, int32(m.Target))
	if m.Backend != (Backend{}) {
		b = m.Backend.appendField(b, 3)
	}
	b = appendInt(b, 4, int32(m.Outcome))
	b = appendInt(b, 5, m.Latency)
	b = appendUint(b, 6, uint64(m.Failures))
	b = appendUint(b, 7, uint64(m.Successes))
	b = appendTime(b, 8, m.LastSuccess)
	b = appendBool(b, 9, m.Healthy)
	b = appendBytes(b, 10, m.State)
	return b
}

// Decode replaces m with the message in b.
func (m *HealthRequest) Decode(b []byte) error {
	*m = HealthRequest{State: m.State[:0]}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			r.env(&m.Env)
		case 2<<3 | varint:
			m.Target = Target(r.num)
		case 3<<3 | delimited:
			r.backend(&m.Backend)
		case 4<<3 | varint:
			m.Outcome = Outcome(r.num)
		case 5<<3 | varint:
			m.Latency = r.duration()
		case 6<<3 | varint:
			m.Failures = uint32(r.num)
		case 7<<3 | varint:
			m.Successes = uint32(r.num)
		case 8<<3 | varint:
			m.LastSuccess = r.time()
		case 9<<3 | varint:
			m.Healthy = r.num != 0
		case 10<<3 | delimited:
			m.State = append(m.State[:0], r.bytes()...)
		}
	}
	return r.err
}

// Append appends the encoded message to b.
func (m *TokenRequest) Append(b []byte) []byte {
	b = m.appendEnv(b, 1)
	b = appendString(b, 2, m.Namespace)
	b = appendString(b, 3, m.Account)
	b = appendInt(b, 4, m.Requested)
	b = appendTime(b, 5, m.Received)
	b = appendTime(b, 6, m.Expiry)
	return b
}

// Decode replaces m with the message in b.
func (m *TokenRequest) Decode(b []byte) error {
	*m = TokenRequest{}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			r.env(&m.Env)
		case 2<<3 | delimited:
			m.Namespace = r.string()
		case 3<<3 | delimited:
			m.Account = r.string()
		case 4<<3 | varint:
			m.Requested = r.duration()
		case 5<<3 | varint:
			m.Received = r.time()
		case 6<<3 | varint:
			m.Expiry = r.time()
		}
	}
	return r.err
}

// Append appends the encoded message to b.
func (m *RouteRequest) Append(b []byte) []byte {
	b = m.appendEnv(b, 1)
	if whole, ok := m.appendCommon(b); ok {
		return whole
	}
	return m.appendAny(b)
}

func (m *RouteRequest) appendAny(b []byte) []byte {
	b = appendString(b, 2, m.Verb)
	b = appendString(b, 3, m.Group)
	b = appendString(b, 4, m.Version)
	b = appendString(b, 5, m.Resource)
	b = appendString(b, 6, m.Subresource)
	b = appendString(b, 7, m.Namespace)
	b = appendString(b, 8, m.UserAgent)
	b = appendString(b, 9, m.User)
	b = appendStrings(b, 10, m.Groups)
	for i := range m.Candidates {
		b = m.Candidates[i].appendField(b, 11)
	}
	return b
}

// Decode replaces m with the message in b.
func (m *RouteRequest) Decode(b []byte) error {
	*m = RouteRequest{Groups: m.Groups[:0], Candidates: m.Candidates[:0]}
	if m.decodeCommon(b) {
		return nil
	}
	*m = RouteRequest{Groups: m.Groups[:0], Candidates: m.Candidates[:0]}
	r := read(b)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			r.env(&m.Env)
		case 2<<3 | delimited:
			m.Verb = r.string()
		case 3<<3 | delimited:
			m.Group = r.string()
		case 4<<3 | delimited:
			m.Version = r.string()
		case 5<<3 | delimited:
			m.Resource = r.string()
		case 6<<3 | delimited:
			m.Subresource = r.string()
		case 7<<3 | delimited:
			m.Namespace = r.string()
		case 8<<3 | delimited:
			m.UserAgent = r.string()
		case 9<<3 | delimited:
			m.User = r.string()
		case 10<<3 | delimited:
			m.Groups = append(m.Groups, r.string())
		case 11<<3 | delimited:
			m.Candidates = r.backends(m.Candidates)
		}
	}
	return r.err
}
