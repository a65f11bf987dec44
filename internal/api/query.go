package api

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/url"

	"harnessgateway/spawn"
)

// Query is Respond for a route that takes the given parameters, and refuses any other.
func Query[T any](get func(context.Context, url.Values) (T, error), parameters ...string) http.HandlerFunc {
	return Respond(func(r *http.Request) (v T, err error) {
		if err := onlyParameters(r.URL.Query(), parameters...); err != nil {
			return v, err
		}
		return get(r.Context(), r.URL.Query())
	})
}

// Stream is Query for a route that answers with a server-sent event for each value. The sequence
// that open returns is always run, so it may release what open took.
func Stream[T any](open func(context.Context, url.Values) (iter.Seq[T], error), parameters ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var values iter.Seq[T]
		err := onlyParameters(r.URL.Query(), parameters...)
		if err == nil {
			values, err = open(r.Context(), r.URL.Query())
		}
		if err != nil {
			refuse(w, r, err)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Cache-Control", "no-store")
		for v := range values {
			data, err := spawn.Marshal(spawn.JSON, v)
			if err != nil || write(w, fmt.Appendf(nil, "data: %s\n", data)) != nil || http.NewResponseController(w).Flush() != nil {
				return
			}
		}
	}
}
