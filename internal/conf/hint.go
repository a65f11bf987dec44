package conf

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"harnessgateway/internal/suggest"
)

// keysOf returns the keys of a struct, or of the structs in a list. Other types have none.
func keysOf(t reflect.Type) map[string]reflect.Value {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	keys := map[string]reflect.Value{}
	if t.Kind() == reflect.Struct {
		collectFields(reflect.New(t).Elem(), Pos{}, keys)
	}
	return keys
}

func keyNames(t reflect.Type) []string { return slices.Sorted(maps.Keys(keysOf(t))) }

// hint says what an unknown key of the struct being read may stand for. A key at the wrong level
// is as common as a misspelt one.
func (d *decoder) hint(name string) string {
	t := d.within[len(d.within)-1]
	keys, names := keysOf(t), keyNames(t)
	var meant []string
	look := func(in reflect.Type, where string) {
		for _, key := range keyNames(in) {
			if slices.Contains([]string{name, name + "_sec", name + "_ms"}, key) {
				meant = append(meant, fmt.Sprintf("%q%s", key, where))
			}
		}
	}
	if look(t, ""); meant == nil && !slices.Contains(names, name+"s") {
		for _, section := range names {
			look(keys[section].Type(), " under "+section)
		}
		if len(d.within) > 1 {
			look(d.within[len(d.within)-2], " one level up")
		}
	}
	if meant != nil {
		return " (did you mean " + strings.Join(meant, ", or ") + "?)"
	}
	return cmp.Or(suggest.Hint(name, names), " (known: "+strings.Join(names, ", ")+")")
}
