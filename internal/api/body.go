package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"harnessgateway/spawn"
)

// body reads a request's body, which counts against the memory for all of them until release.
func (s *server) body(w http.ResponseWriter, r *http.Request, limit int64) (_ []byte, release func(), _ error) {
	size := r.ContentLength
	if size > limit {
		return nil, nil, errTooLarge(limit)
	} else if size < 0 {
		size = limit / 2
	}
	if !s.bodies.TryAcquire(size) {
		wait, cancel := context.WithTimeout(r.Context(), 10*time.Second)
		defer cancel()
		if s.bodies.Acquire(wait, size) != nil {
			return nil, nil, &spawn.Error{Code: spawn.CodeUnavailable, Rule: "limit", Message: "too many large requests at once"}
		}
	}
	body, err := readBody(w, r, limit)
	if err != nil {
		s.bodies.Release(size)
		return nil, nil, err
	}
	return body, func() { s.bodies.Release(size) }, nil
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	body, err := io.ReadAll(limitedBody(w, r, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, errTooLarge(limit)
	} else if err != nil {
		return nil, &spawn.Error{Code: spawn.CodeInvalidRequest, Message: "the body cannot be read: " + err.Error()}
	}
	return body, nil
}

// limitedBody bounds both the size of a body and the time that it may take.
func limitedBody(w http.ResponseWriter, r *http.Request, limit int64) io.Reader {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience)) // not every writer has one
	return http.MaxBytesReader(w, r.Body, limit)
}

func errTooLarge(limit int64) error {
	size := spawn.Size(limit).String()
	if limit >= 1<<20 {
		size = fmt.Sprintf("%d MiB", limit>>20)
	}
	return &spawn.Error{Code: spawn.CodeTooLarge, Rule: "limit", Message: "the request is larger than " + size}
}
