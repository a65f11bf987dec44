package api

import (
	"encoding/json"
	"net/http"
	"time"

	"harnessgateway/spawn"
)

// Respond returns a route that answers with what do returns, or refuses with its error.
func Respond[T any](do func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v, err := do(r)
		answer(w, r, v, err)
	}
}

// RespondTo is Respond for a route that takes JSON, which is read over the values in defaults.
func RespondTo[In, Out any](defaults In, do func(*http.Request, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience)) // not every writer has one
		in, dec := defaults, json.NewDecoder(http.MaxBytesReader(w, r.Body, spawn.MaxSize))
		dec.DisallowUnknownFields()
		if err := dec.Decode(&in); err != nil {
			refuse(w, r, &spawn.Error{Code: spawn.CodeInvalidRequest, Message: "the body: " + err.Error()})
			return
		}
		out, err := do(r, in)
		answer(w, r, out, err)
	}
}
