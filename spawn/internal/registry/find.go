package registry

// Find is Lookup for a name that need not be a type's: it returns nil, and works out no suggestion.
func (r *Registry) Find(name string) *Manifest { return r.byType[name] }
