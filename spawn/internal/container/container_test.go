package container

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"harnessgateway/internal/conf"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/executor"
	"harnessgateway/spawn/internal/sandbox"
)

func TestConstraintsBecomeOptions(t *testing.T) {
	e := New(Config{Engine: "Docker", RestrictedNetwork: "fenced"}, "w1", "http://proxy:3128", new(conf.Problems))
	for name, c := range map[string]struct {
		image      executor.Image
		has, lacks string
	}{
		"no network": {executor.Image{}, "--network none", "--timeout"},
		"restricted": {executor.Image{Spec: sandbox.Spec{Network: sandbox.Restricted}}, "--network fenced --env HTTP_PROXY=http://proxy:3128", "--network none"},
		"full":       {executor.Image{Spec: sandbox.Spec{Network: sandbox.FullNetwork}}, "--cap-drop ALL", "--network"},
		"unconfined": {executor.Image{Spec: sandbox.Spec{Network: sandbox.FullNetwork, Unconfined: true, Memory: spawn.GiB}}, "--memory 1073741824", "--read-only"},
		"gpu":        {executor.Image{GPU: "A100"}, "--device nvidia.com/gpu=all", "--cpus"},
		"command":    {executor.Image{Name: "img", Spec: sandbox.Spec{Command: []string{"/app", "--privileged"}}}, "--entrypoint /app img --privileged", "--device"},
	} {
		args, _ := e.createArgs("c", executor.Container{Image: c.image})
		if line := strings.Join(args, " "); !strings.Contains(line, c.has) || strings.Contains(line, c.lacks) {
			t.Errorf("%s: want %q and no %q in %s", name, c.has, c.lacks, line)
		}
	}
}

func TestSecretsStayOffTheCommandLine(t *testing.T) {
	e := New(Config{Engine: podman}, "w1", "", new(conf.Problems))
	args, env := e.createArgs("c", executor.Container{Image: executor.Image{Spec: sandbox.Spec{
		Env: []string{"TOKEN=s3cret", "HARNESS_CONFIG=s3cret", "PATH=/app"}, Grants: []sandbox.Grant{{Secrets: map[string]conf.Path{"TOKEN": "file"}}},
	}}})
	if line := strings.Join(args, " "); !strings.Contains(line, "--env TOKEN --env HARNESS_CONFIG --env PATH=/app") || !slices.Equal(env, []string{"TOKEN=s3cret", "HARNESS_CONFIG=s3cret"}) {
		t.Errorf("%s with %v", line, env)
	}
}

func TestAnEngineThatIsDownIsNotTheImagesFault(t *testing.T) {
	e := New(Config{Engine: docker, Command: []string{"sh", "-c", "echo cannot connect to the daemon >&2; exit 1"}}, "w1", "", new(conf.Problems))
	if err := e.Open(t.Context(), slog.New(slog.DiscardHandler)); err == nil {
		t.Error("the worker would start")
	}
	_, err := e.Run(t.Context(), executor.Container{Timeout: time.Minute})
	if refusal, ok := errors.AsType[*spawn.Error](err); !ok || refusal.Code != spawn.CodeUnavailable || !strings.Contains(refusal.Message, "cannot connect") {
		t.Errorf("got %v", err)
	}
}
