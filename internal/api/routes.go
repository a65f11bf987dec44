package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"harnessgateway/internal/suggest"
	"harnessgateway/spawn"
	"harnessgateway/spawn/scheduler"
)

func (s *server) spawn(w http.ResponseWriter, r *http.Request) {
	id, err := s.submit(w, r)
	if err != nil {
		refuse(w, r, err)
		return
	}
	w.Header().Set("X-Task-ID", id)
	w.Header().Set("Location", "/v1/tasks/"+id)
	reply(w, r, http.StatusAccepted, map[string]string{"task_id": id})
}

func (s *server) submit(w http.ResponseWriter, r *http.Request) (string, error) {
	errTooLarge := &spawn.Error{Code: spawn.CodeTooLarge, Rule: "limit", Message: "the request is larger than 16 MiB"}
	size := r.ContentLength
	if size > spawn.MaxSize {
		return "", errTooLarge
	} else if size < 0 {
		size = spawn.MaxSize / 2
	}
	wait, cancel := context.WithTimeout(r.Context(), 10*time.Second)
	defer cancel()
	if s.bodies.Acquire(wait, size) != nil {
		return "", &spawn.Error{Code: spawn.CodeUnavailable, Rule: "limit", Message: "too many large requests at once"}
	}
	defer s.bodies.Release(size)

	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience)) // not every writer has one
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, spawn.MaxSize))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return "", errTooLarge
	} else if err != nil {
		return "", &spawn.Error{Code: spawn.CodeInvalidRequest, Message: "the body cannot be read: " + err.Error()}
	}
	req, err := spawn.ParseRequest(requestEncoding(r), body)
	if err != nil {
		return "", err
	}
	var caller scheduler.Caller
	caller.Name, _ = r.Context().Value(callerKey{}).(string)
	// W3C Trace Context has a bad header ignored.
	if parts := strings.Split(r.Header.Get("Traceparent"), "-"); len(parts) < 4 ||
		caller.Trace.UnmarshalText([]byte(parts[1])) != nil || caller.Span.UnmarshalText([]byte(parts[2])) != nil {
		caller.Trace = spawn.TraceID{}
	}
	return s.Scheduler.Submit(r.Context(), caller, req)
}

func (s *server) task(w http.ResponseWriter, r *http.Request) {
	t, err := s.Scheduler.Task(r.Context(), r.PathValue("id"))
	answer(w, r, t, err)
}

func (s *server) tasks(w http.ResponseWriter, r *http.Request) {
	var page spawn.Page
	f, err := parseFilter(r.URL.Query())
	if err == nil {
		page, err = s.Scheduler.Tasks(r.Context(), f)
	}
	answer(w, r, page, err)
}

var filterNames = []string{"status", "agent_type", "vehicle", "since", "until", "limit", "next"}

func parseFilter(q url.Values) (f spawn.Filter, err error) {
	bad := func(field, rule, message string) (spawn.Filter, error) {
		return f, &spawn.Error{Code: spawn.CodeInvalidRequest, Field: fmt.Sprintf("%.64s", field), Rule: rule, Message: message}
	}
	// An ignored filter would give a wrong list with no sign of it.
	for _, name := range slices.Sorted(maps.Keys(q)) {
		if !slices.Contains(filterNames, name) {
			return bad(name, "unknown", "is not one of "+strings.Join(filterNames, ", ")+suggest.Hint(name, filterNames))
		}
	}
	f = spawn.Filter{Status: spawn.Status(strings.ToLower(q.Get("status"))), AgentType: q.Get("agent_type"), Vehicle: q.Get("vehicle"), Next: q.Get("next")}
	for name, t := range map[string]*time.Time{"since": &f.Since, "until": &f.Until} {
		// An unescaped + in a zone offset arrives as a space.
		if text := q.Get(name); text != "" && t.UnmarshalText([]byte(strings.ReplaceAll(text, " ", "+"))) != nil {
			return bad(name, "format", "must be an RFC 3339 time, such as 2026-01-31T12:00:00Z")
		}
	}
	if text := q.Get("limit"); text != "" {
		if f.Limit, err = strconv.Atoi(text); err != nil || f.Limit == 0 {
			f.Limit = -1 // for the scheduler to refuse with the range
		}
	}
	return f, nil
}

func (s *server) events(w http.ResponseWriter, r *http.Request) {
	if !s.streams.TryAcquire(1) {
		refuse(w, r, &spawn.Error{Code: spawn.CodeQueueFull, Rule: "limit", Message: fmt.Sprintf("%d event streams are open already", maxStreams)})
		return
	}
	defer s.streams.Release(1)
	cursor := r.Header.Get("Last-Event-ID")
	if cursor == "" {
		cursor = r.URL.Query().Get("after")
	}
	notices, err := s.Scheduler.Events(r.Context(), cursor)
	if err != nil {
		refuse(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	send := func(frame []byte) bool { return write(w, frame) == nil && http.NewResponseController(w).Flush() == nil }
	if !send([]byte(": open\n\n")) {
		return
	}
	for n, err := range notices {
		var frame, data []byte
		if err == nil {
			data, err = spawn.Marshal(spawn.JSON, n.Event)
		}
		if n.Cursor != "" {
			frame = fmt.Appendf(frame, "id: %s\n", n.Cursor)
		}
		if err != nil || !send(fmt.Appendf(frame, "event: %s\ndata: %s\n", n.Event.Type, data)) {
			return // the client resumes from its last id
		}
	}
}

func (s *server) health(w http.ResponseWriter, r *http.Request) {
	if trouble := s.Trouble(); trouble != "" {
		reply(w, r, http.StatusServiceUnavailable, map[string]string{"status": "failing", "reason": trouble})
		return
	}
	reply(w, r, http.StatusOK, map[string]string{"status": "ok"})
}
