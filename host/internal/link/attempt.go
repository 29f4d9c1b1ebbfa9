package link

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var (
	errInterrupted = errors.New("interrupted by a disconnect or by new credentials")
	errStopped     = errors.New("stopped")
)

// attempt is the state of the Link when a connect or probe took its turn.
type attempt struct {
	session      Session
	epoch        uint64
	timeout      time.Duration
	due, replace bool
	unauthorized bool
}

// withTurn runs f while no other connect or probe runs. An interruption ends the
// context that f gets.
func (l *Link) withTurn(ctx context.Context, f func(context.Context, attempt) error) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	l.mu.Lock()
	now := l.o.Clock.Now()
	a := attempt{
		session:      l.session,
		epoch:        l.epoch,
		timeout:      l.timeout,
		due:          !l.due.After(now),
		replace:      !l.replaceAt.IsZero() && !l.replaceAt.After(now),
		unauthorized: l.history.unauthorized,
	}
	l.abort = cancel
	stopped := l.stopped
	l.mu.Unlock()
	if stopped {
		return errStopped
	}
	return f(ctx, a)
}

func (l *Link) step(ctx context.Context) {
	// The outcome is in the status and the log.
	_ = l.withTurn(ctx, func(ctx context.Context, a attempt) error {
		switch {
		case a.replace, a.due && a.session == nil:
			return l.connect(ctx, a)
		case a.due: // unless a caller's own Connect or Probe came first
			l.probe(ctx, a)
		}
		return nil
	})
}

// Connect connects now, unless the Link is connected.
func (l *Link) Connect(ctx context.Context) error {
	if l.Session() != nil {
		return nil
	}
	for {
		var renewed bool
		err := l.withTurn(ctx, func(ctx context.Context, a attempt) error {
			if a.session != nil {
				return nil
			}
			err := l.connect(ctx, a)
			l.mu.Lock()
			defer l.mu.Unlock()
			renewed = errors.Is(err, errInterrupted) && !l.replaceAt.IsZero()
			return err
		})
		if !renewed {
			return err
		}
	}
}

// Probe probes now and reports whether that ended the connection, for failing
// too often or for a 401. Both are false if the Link was not connected.
func (l *Link) Probe(ctx context.Context) (failedTooOften, unauthorized bool) {
	if l.Session() == nil {
		return false, false
	}
	// Without a turn there is no probe, and so nothing to report.
	_ = l.withTurn(ctx, func(ctx context.Context, a attempt) error {
		if a.session != nil {
			failedTooOften, unauthorized = l.probe(ctx, a)
		}
		return nil
	})
	return failedTooOften, unauthorized
}

// void reports whether an outcome says nothing about the cluster, because the
// attempt was cut short from our side. It needs l.mu.
func (l *Link) void(ctx context.Context, a attempt) error {
	if l.epoch != a.epoch {
		return errInterrupted
	}
	return ctx.Err()
}

func (l *Link) connect(ctx context.Context, a attempt) error {
	l.mu.Lock()
	if l.epoch == a.epoch {
		// Whatever asked for a new session is answered by this attempt.
		l.replaceAt, l.history.unauthorized = time.Time{}, false
	}
	l.mu.Unlock()
	if a.unauthorized {
		l.o.Unauthorized(ctx)
	}

	limited, cancel := context.WithTimeout(ctx, a.timeout+l.o.SetupTimeout)
	defer cancel()
	start := l.o.Clock.Now()
	session, err := l.o.Connect(limited)
	if err != nil {
		session = nil
	}

	l.mu.Lock()
	if void := l.void(ctx, a); void != nil {
		l.mu.Unlock()
		if session != nil {
			session.Close()
		}
		return void
	}
	discard, kept := l.connected(session, err, l.o.Clock.Since(start))
	reason := l.status.Reason
	l.mu.Unlock()

	l.finish(discard)
	if err == nil && !kept {
		return fmt.Errorf("the health policy declined the connection: %s", reason)
	}
	return err
}

func (l *Link) probe(ctx context.Context, a attempt) (failedTooOften, unauthorized bool) {
	limited, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	start := l.o.Clock.Now()
	err := a.session.Probe(limited)

	l.mu.Lock()
	if l.void(ctx, a) != nil {
		l.mu.Unlock()
		return false, false
	}
	discard := l.probed(err, l.o.Clock.Since(start))
	unauthorized = l.history.unauthorized
	l.mu.Unlock()

	l.finish(discard)
	return discard != nil && !unauthorized, unauthorized
}

func (l *Link) finish(discard Session) {
	if discard != nil {
		discard.Close()
	}
	l.o.Observed()
}
