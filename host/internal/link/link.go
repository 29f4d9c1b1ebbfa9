// Package link owns the life of one connection to a cluster: connect, probe,
// disconnect and connect again. What a connection is belongs to the caller, and
// what each outcome leads to belongs to the health hook.
package link

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/internal/status"
)

// Session is one connection.
type Session interface {
	// Probe checks the connection. apierrors.IsUnauthorized holds for a 401.
	Probe(ctx context.Context) error
	// Close is called once, and must not wait.
	Close()
}

// Decider is the health hook.
type Decider interface {
	Health(*abi.HealthRequest) abi.HealthReply
}

// Options configures a Link. Connect and Decider are required.
type Options struct {
	Cluster string
	// Connect opens a session and checks that it works. Its context ends when it
	// returns, or after the probe timeout plus SetupTimeout.
	Connect func(ctx context.Context) (Session, error)
	// SetupTimeout is the time that Connect may take beyond that of a probe.
	SetupTimeout time.Duration
	// Unauthorized is called before an attempt to connect that follows a 401. It
	// is the moment to reread credentials.
	Unauthorized func(ctx context.Context)
	// Observed is called after every outcome and every disconnect. It may read the
	// Link, but not operate it.
	Observed func()
	Decider  Decider
	Logger   *slog.Logger
	Clock    clock.Clock
}

// Link keeps one cluster connected. All its methods may be called at once, and
// those that only read never wait for the network.
type Link struct {
	o    Options
	turn chan struct{} // held for the length of a connect or probe
	wake chan struct{} // tells Run that its times have changed

	mu        sync.Mutex
	session   Session
	status    status.Connection
	history   history
	due       time.Time          // of Run's next probe, or connect if there is no session
	timeout   time.Duration      // of the next probe
	replaceAt time.Time          // when to replace the session; zero if it is current
	abort     context.CancelFunc // of the connect or probe in progress
	epoch     uint64             // counts interruptions
	stopped   bool
}

// New returns a disconnected Link.
func New(o Options) *Link {
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	if o.Clock == nil {
		o.Clock = clock.RealClock{}
	}
	if o.Unauthorized == nil {
		o.Unauthorized = func(context.Context) {}
	}
	if o.Observed == nil {
		o.Observed = func() {}
	}
	return &Link{
		o:       o,
		turn:    make(chan struct{}, 1),
		wake:    make(chan struct{}, 1),
		status:  status.Connection{Reason: "not connected yet"},
		timeout: firstTimeout,
	}
}

// Run connects and probes when the health hook says to. When ctx ends it
// disconnects for good.
func (l *Link) Run(ctx context.Context) {
	defer l.disconnect("stopped", true)
	for ctx.Err() == nil {
		l.mu.Lock()
		wait, stopped := l.next().Sub(l.o.Clock.Now()), l.stopped
		l.mu.Unlock()
		if stopped {
			return
		}
		if wait <= 0 {
			l.step(ctx)
			continue
		}
		timer := l.o.Clock.NewTimer(wait)
		select {
		case <-ctx.Done():
		case <-l.wake:
		case <-timer.C():
		}
		timer.Stop()
	}
}

// Reconnect has Run connect anew at once, as when credentials have changed. A
// working session stays in use until its replacement works.
func (l *Link) Reconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.interrupt()
	l.replaceAt = l.o.Clock.Now()
	l.schedule(0)
}

// Disconnect closes the session, if any, and abandons a connect or probe in
// progress. Run connects again when its next step is due.
func (l *Link) Disconnect() { l.disconnect("disconnected on request", false) }

func (l *Link) disconnect(reason string, stop bool) {
	l.mu.Lock()
	l.interrupt()
	l.stopped = l.stopped || stop
	session := l.session
	if session != nil {
		l.session, l.status.Connected, l.status.Reason = nil, false, reason
	}
	l.mu.Unlock()
	if session != nil {
		session.Close()
		l.o.Observed()
	}
}

// Session returns the session in use, or nil.
func (l *Link) Session() Session {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.session
}

// Status returns the state and the probe history, which survives a disconnect.
func (l *Link) Status() status.Connection {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

// next returns when Run has something to do. It needs l.mu.
func (l *Link) next() time.Time {
	if !l.replaceAt.IsZero() && l.replaceAt.Before(l.due) {
		return l.replaceAt
	}
	return l.due
}

// interrupt voids the connect or probe in progress. It needs l.mu.
func (l *Link) interrupt() {
	l.epoch++
	if l.abort != nil {
		l.abort()
	}
}

// schedule sets Run's next step. It needs l.mu.
func (l *Link) schedule(delay time.Duration) {
	l.due = l.o.Clock.Now().Add(delay)
	select {
	case l.wake <- struct{}{}:
	default:
	}
}
