package doctor

import (
	"context"
	"os"
	"slices"
	"strings"

	"harnessgateway/internal/cli"
	"harnessgateway/spawn/scheduler"
)

// trySandbox starts an empty scheduler, which tries each of the kernel's features as run does.
func trySandbox() ([]scheduler.Limit, error) {
	dir, err := os.MkdirTemp("", "doctor")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	s, err := scheduler.Open(scheduler.Config{Name: "doctor", StateDir: dir})
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.Condition().Sandbox, nil
}

func (e *exam) checkSandbox(_ context.Context, r *report) {
	if e.cfg.Node.Sandbox == "off" {
		r.add(warning, "it is off: agents can reach all that the gateway can, the buses too").mend("take sandbox: off out")
		return
	}
	var limits []scheduler.Limit
	var err error
	if e.daemon != nil {
		limits = e.daemon.Sandbox
	} else if limits, err = trySandbox(); err != nil {
		r.add(failure, "it cannot be tried: %v", err).mend("check that TMPDIR can be written, and that this user may start processes")
		return
	}
	l := map[bool]level{true: failure, false: warning}[e.cfg.Node.Sandbox == "required"]
	// Most causes cost several limits, and need saying once.
	var causes []string
	lacking, reasons := map[string][]string{}, map[string]string{}
	for _, limit := range slices.DeleteFunc(slices.Clone(limits), func(l scheduler.Limit) bool { return l.Enforced }) {
		cause := causeOf(limit)
		if lacking[cause] == nil {
			causes, reasons[cause] = append(causes, cause), limit.Reason
		}
		lacking[cause] = append(lacking[cause], limit.Name)
	}
	for _, cause := range causes {
		f := r.add(l, "not enforced: %s; %s", strings.Join(lacking[cause], ", "), reasons[cause])
		switch f.mend(remedies[cause]); {
		case cause != undelegated:
		case cli.OfService(e.file) && e.daemon == nil:
			f.mend("the service gets a cgroup of its own; start it, and run this again")
		default:
			f.mend(remedies[cause], append([]string{"systemd-run", "--user", "--scope", "-p", "Delegate=yes"}, e.own("run")...)...)
		}
	}
	if len(causes) == 0 {
		r.add(fine, "every limit is enforced")
	}
}

const undelegated = "not delegated"

// remedies are by the words with which the sandbox names a cause.
var remedies = map[string]string{
	undelegated:      "run the gateway with a delegated cgroup, as the package's service does",
	"cgroup":         "mount cgroup2, and add cgroup_enable=memory to the kernel's command line; a systemd unit needs Delegate=yes",
	"no namespaces":  "allow user namespaces: see the sysctls user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns, and a unit's RestrictNamespaces",
	"no Landlock":    "use Linux 5.13 or later, with landlock in lsm= on its command line",
	"no seccomp":     "use a kernel with CONFIG_SECCOMP_FILTER",
	"parts of /proc": "take ProtectKernelTunables and the like out of the unit, or run outside a container",
	"":               "give the API a token and a fixed port; checking an agent's connections needs Linux 5.6",
}

func causeOf(limit scheduler.Limit) string {
	for _, cause := range []string{undelegated, "no namespaces", "no Landlock", "no seccomp", "parts of /proc"} {
		if strings.Contains(limit.Reason, cause) {
			return cause
		}
	}
	if slices.Contains([]string{"memory", "cpu", "processes"}, limit.Name) {
		return "cgroup"
	}
	return ""
}
