package client

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
)

func TestWaitFetchesThePayloadsOnce(t *testing.T) {
	var queries []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := "started"
		if queries = append(queries, r.URL.RawQuery); len(queries) > 1 {
			status = "completed"
		}
		fmt.Fprintf(w, `{"status": %q}`, status)
	}))
	defer server.Close()
	c := New(server.URL, Options{})
	defer c.Close()
	task, err := c.Wait(t.Context(), "id")
	if want := []string{"payloads=false", "payloads=false", ""}; err != nil || !task.Status.Final() || !slices.Equal(queries, want) {
		t.Errorf("got %s, %v after the queries %q, want %q", task.Status, err, queries, want)
	}
}
