// Command probe is the only file of the tests' image. Its first argument says what it does.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"
)

func main() {
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(3)
	}
}

func run(verb string, args []string) error {
	switch verb {
	case "cat":
		_, err := io.Copy(os.Stdout, os.Stdin)
		return err
	case "sleep":
		time.Sleep(time.Hour)
	case "hog":
		var kept [][]byte
		for range 1024 {
			kept = append(kept, make([]byte, 1<<20))
			for i := 0; i < 1<<20; i += 4096 {
				kept[len(kept)-1][i] = 1
			}
		}
	case "copy": // a file to another, and the environment to stdout
		data, err := os.ReadFile(args[0])
		if err == nil {
			err = os.WriteFile(args[1], data, 0o600)
		}
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(map[string][]string{"env": os.Environ()})
	}
	return fmt.Errorf("cannot %s", verb)
}
