package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"harnessgateway/spawn"
)

// Accept returns a route that hands a small object to take, and answers 204 or with its error.
func Accept(limit spawn.Size, take func(spawn.Object) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience)) // not every writer has one
		var o spawn.Object
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(limit)))
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			err = &spawn.Error{Code: spawn.CodeTooLarge, Rule: "limit", Message: fmt.Sprintf("the request is larger than %v", limit)}
		} else if err != nil {
			err = &spawn.Error{Code: spawn.CodeInvalidRequest, Message: "the body cannot be read: " + err.Error()}
		} else if o, err = spawn.ParseObject(requestEncoding(r), body); err == nil {
			err = take(o)
		}
		if err != nil {
			refuse(w, r, err)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}
}
