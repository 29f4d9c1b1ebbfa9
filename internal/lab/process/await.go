package process

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// patience is how long a start may take on a machine that is busy with others.
const patience = 3 * time.Minute

// Await repeats check until it passes. It gives up, quoting the log, when the
// process exits, when ctx ends, or after three minutes.
func (p *Process) Await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for start := time.Now(); ; {
		attempt, done := context.WithTimeout(ctx, 10*time.Second)
		err := check(attempt)
		done()
		if err == nil {
			return nil
		}
		// A quick start is noticed precisely, and a slow one is not pestered.
		pause := min(max(time.Since(start)/50, 2*time.Millisecond), 250*time.Millisecond)
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended (%s) before it was ready; its log ends:\n%s", p.Name, p.cmd.ProcessState, p.Tail())
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w; its log ends:\n%s", p.Name, err, p.Tail())
		case <-time.After(pause):
		}
	}
}

// AnswersOK returns a check, for Await, that a GET of url gives 200.
func AnswersOK(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := Fetch(ctx, client, url)
		return err
	}
}

// Fetch returns the body of a GET, or an error unless its status is 200.
func Fetch(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %.2000s", request.URL.Path, response.Status, body)
	}
	return body, err
}
