package api

import (
	"errors"
	"iter"
	"net/http"

	"harnessgateway/internal/audit"
	"harnessgateway/spawn"
)

func (s *server) workflowRoutes(mux *http.ServeMux) {
	mux.HandleFunc("GET /v1/workflows", func(w http.ResponseWriter, r *http.Request) {
		var page spawn.RunPage
		f, err := parseFilter(r.URL.Query())
		if err == nil {
			page, err = s.Scheduler.Runs(r.Context(), f)
		}
		answer(w, r, page, err)
	})
	mux.HandleFunc("GET /v1/workflows/{id}", func(w http.ResponseWriter, r *http.Request) {
		run, err := s.Scheduler.Run(r.Context(), r.PathValue("id"))
		answer(w, r, run, err)
	})
	mux.HandleFunc("GET /v1/topology", Serve(s.Scheduler.Topology))
	mux.HandleFunc("GET /v1/audit", ServeLines(s.audit))
}

// audit shows a line that is not sound as an entry of its own, in its place.
func (s *server) audit(r *http.Request) iter.Seq2[audit.Record, error] {
	id := r.URL.Query().Get("task_id")
	return func(yield func(audit.Record, error) bool) {
		for e, err := range s.Scheduler.Audit() {
			if fault, ok := errors.AsType[*audit.Fault](err); ok {
				e, err = audit.Record{Seq: fault.Seq, Entry: audit.Entry{Kind: audit.Damage, Reason: fault.Reason}}, nil
			} else if err == nil && id != "" && e.TaskID != id && e.Parent != id {
				continue
			}
			if !yield(e, err) {
				return
			}
		}
	}
}
