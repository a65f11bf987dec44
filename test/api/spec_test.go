package api_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"harnessgateway/spawn"
)

const root = "../../"

type object = map[string]any

// spec is docs/openapi.yaml. Every exchange that these tests make with send is held to it.
type spec struct {
	doc        object
	operations map[string]operation // by pattern, such as GET /v1/tasks/{id}
	mux        *http.ServeMux

	mu       sync.Mutex
	compiler *jsonschema.Compiler
}

// node is a part of the document, with its JSON pointer.
type node struct {
	spec  *spec
	place string
	value any
}

type operation struct {
	node
	parameters []node
}

var openAPI = sync.OnceValue(func() *spec {
	s := &spec{operations: map[string]operation{}, mux: http.NewServeMux(), compiler: jsonschema.NewCompiler()}
	text, err := os.ReadFile(root + "docs/openapi.yaml")
	if err = errors.Join(err, yaml.Unmarshal(text, &s.doc)); err != nil {
		panic(err)
	}
	closeObjects(s.doc)
	s.compiler.AssertFormat()
	_ = s.compiler.AddResource("urn:openapi", s.doc) // it is the first
	for path, item := range s.top().at("paths").entries() {
		for method, op := range item.entries() {
			if method != "parameters" {
				pattern := strings.ToUpper(method) + " " + path
				s.operations[pattern] = operation{op, slices.Concat(item.at("parameters").list(), op.at("parameters").list())}
				if path == "/" {
					pattern += "{$}"
				}
				s.mux.Handle(pattern, http.NotFoundHandler())
			}
		}
	}
	return s
})

// closeObjects makes a field that is not described a failure here, though clients must allow it.
func closeObjects(v any) {
	o, _ := v.(object)
	for _, inner := range o {
		closeObjects(inner)
	}
	if o["type"] == "object" && o["properties"] != nil {
		o["additionalProperties"] = false
	}
}

func (s *spec) top() node { return node{s, "#", s.doc} }

// at goes down by keys, and follows each $ref that it comes to.
func (n node) at(keys ...string) node {
	for _, key := range keys {
		o, _ := n.value.(object)
		n = node{n.spec, n.place + "/" + url.PathEscape(strings.ReplaceAll(key, "/", "~1")), o[key]}.resolved()
	}
	return n
}

func (n node) resolved() node {
	if o, _ := n.value.(object); o["$ref"] != nil {
		return n.spec.top().at(strings.Split(o["$ref"].(string), "/")[1:]...)
	}
	return n
}

func (n node) entries() map[string]node {
	o, _ := n.value.(object)
	entries := map[string]node{}
	for key := range o {
		entries[key] = n.at(key)
	}
	return entries
}

func (n node) list() (list []node) {
	values, _ := n.value.([]any)
	for i, v := range values {
		list = append(list, node{n.spec, n.place + "/" + strconv.Itoa(i), v}.resolved())
	}
	return list
}

// texts returns a list of texts in order, or a single one as a list.
func (n node) texts() (list []string) {
	if text, ok := n.value.(string); ok {
		return []string{text}
	}
	for _, entry := range n.list() {
		list = append(list, fmt.Sprint(entry.value))
	}
	slices.Sort(list)
	return list
}

func (n node) validate(text string) error {
	n.spec.mu.Lock()
	defer n.spec.mu.Unlock()
	schema, err := n.spec.compiler.Compile("urn:openapi" + n.place)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

// operation returns the pattern that a request comes under, or "".
func (s *spec) operation(req *http.Request) string {
	_, pattern := s.mux.Handler(req)
	return strings.TrimSuffix(pattern, "{$}")
}

// check says how an exchange departs from the description. Only a request that succeeds must fit it.
func (s *spec) check(req *http.Request, body string, r response) error {
	op, described := s.operations[s.operation(req)]
	answer := op.at("responses", strconv.Itoa(r.status))
	if answer.value == nil && (slices.Contains([]int{401, 403, 503}, r.status) || r.unrouted() || strings.Contains(r.body, "is not a parameter")) {
		answer = s.top().at("components", "responses", "Other")
	} else if !described || answer.value == nil {
		return fmt.Errorf("the status %d is not described", r.status)
	}
	for name, header := range answer.at("headers").entries() {
		if header.at("required").value == true && r.header.Get(name) == "" {
			return fmt.Errorf("the answer has no %s", name)
		}
	}
	if err := checkBody(answer, r.header.Get("Content-Type"), r.body); err != nil || r.status >= 300 {
		return err
	}
	for name := range req.URL.Query() {
		if !slices.ContainsFunc(op.parameters, func(p node) bool { return p.at("name").value == name }) {
			return fmt.Errorf("the parameter %s is not described", name)
		}
	}
	if schema := op.at("requestBody", "content", string(spawn.JSON), "schema"); schema.value != nil && json.Valid([]byte(body)) {
		return schema.validate(body)
	}
	return nil
}

func checkBody(answer node, contentType, body string) error {
	kind, _, _ := mime.ParseMediaType(contentType) // without one, there must be no content
	if kind == string(spawn.CBOR) {
		o, err := spawn.ParseObject(spawn.CBOR, []byte(body))
		if err != nil {
			return err
		}
		text, _ := spawn.Marshal(spawn.JSON, o) // it is in normal form
		kind, body = string(spawn.JSON), string(text)
	}
	content := answer.at("content", kind)
	switch schema, item := content.at("schema"), content.at("x-itemSchema"); {
	case schema.value != nil:
		return schema.validate(body)
	case item.value != nil:
		for line := range strings.Lines(body) {
			if data, isData := strings.CutPrefix(line, "data: "); isData || kind != "text/event-stream" {
				if err := item.validate(data); err != nil {
					return err
				}
			}
		}
	case content.value == nil && (answer.at("content").value != nil || body != ""):
		return fmt.Errorf("an answer of the type %q is not described", kind)
	}
	return nil
}

// unrouted reports whether the daemon has no such path, or not with that method.
func (r response) unrouted() bool {
	return r.status == http.StatusMethodNotAllowed || r.status == http.StatusNotFound && strings.Contains(r.body, "there is no route")
}
