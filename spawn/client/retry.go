package client

import (
	"context"
	"net/http"
	"net/url"

	"harnessgateway/spawn"
)

// Retry spawns a failed task again, with changes laid over its constraints, and returns the new task's
// id. Calling it again for the same task returns the same id.
func (c *Client) Retry(ctx context.Context, id string, changes spawn.Constraints) (taskID string, err error) {
	body, err := spawn.Marshal(spawn.JSON, map[string]spawn.Constraints{"constraints": changes})
	if err != nil {
		return "", err
	}
	answer, err := call[map[string]string](ctx, c, http.MethodPost, "/v1/tasks/"+url.PathEscape(id)+"/retry", body)
	return answer["task_id"], err
}
