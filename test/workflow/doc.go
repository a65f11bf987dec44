// Package workflow tests workflows and the audit log with real gateways and a real cloud.
package workflow
