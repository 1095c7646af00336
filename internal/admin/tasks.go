package admin

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
)

// progressHeader in a request asks for interim responses, in which it then gives
// the progress. The status can thus wait for the result.
const progressHeader = "X-Progress"

// A Task is a route that changes something. It gets the values of ?path=, and may
// call progress from its own goroutine. Its report is for a person, and is shown
// even with an error.
type Task func(ctx context.Context, paths []string, progress func(string)) (report []string, err error)

// A Failure is an error with its status. That of any other is 500.
type Failure struct {
	Status int
	Err    error
}

func (f Failure) Error() string { return f.Err.Error() }

func (a *Admin) serveTask(task Task) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		report, err := a.run(task, w, r)
		status := http.StatusOK
		if err != nil {
			status, report = http.StatusInternalServerError, append(report, err.Error())
		}
		if failure, ok := errors.AsType[Failure](err); ok {
			status = failure.Status
		}
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		say(w, status, strings.Join(report, "\n"))
	}
}

func (a *Admin) run(task Task, w http.ResponseWriter, r *http.Request) ([]string, error) {
	if err := a.guard(r); err != nil {
		return nil, err
	}
	query, err := url.ParseQuery(r.URL.RawQuery) // URL.Query would drop a path in silence
	if err != nil {
		return nil, Failure{http.StatusBadRequest, err}
	}
	return task(r.Context(), query["path"], func(text string) {
		if r.Header.Get(progressHeader) != "" && r.ProtoAtLeast(1, 1) {
			w.Header().Set(progressHeader, text)
			w.WriteHeader(http.StatusProcessing)
			w.Header().Del(progressHeader)
		}
	})
}
