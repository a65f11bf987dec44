// Package pack tests what is in packaging/, as an operator installs it.
package pack
