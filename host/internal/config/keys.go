package config

import (
	"reflect"
	"time"
)

// keyOf is the name that a field has in a file.
func keyOf(f reflect.StructField) string { return f.Tag.Get("json") }

// pointee is t without its pointer: an optional section is read as any other.
func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func isDuration(t reflect.Type) bool { return t == reflect.TypeFor[time.Duration]() }

// leaves calls visit for each key of the section t that is not itself a
// section. It does not enter lists.
func leaves(t reflect.Type, key string, visit func(key string, t reflect.Type)) {
	for f := range t.Fields() {
		if t := pointee(f.Type); t.Kind() == reflect.Struct {
			leaves(t, child(key, keyOf(f)), visit)
		} else {
			visit(child(key, keyOf(f)), t)
		}
	}
}

// values calls visit for each scalar and each settings map within v.
func values(v reflect.Value, key string, visit func(key string, v reflect.Value)) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			values(v.Elem(), key, visit)
		}
	case reflect.Struct:
		for f, field := range v.Fields() {
			values(field, child(key, keyOf(f)), visit)
		}
	case reflect.Slice:
		for i := range v.Len() {
			values(v.Index(i), element(key, i), visit)
		}
	default:
		visit(key, v)
	}
}

// homes lists the sections within t that have a key called name.
func homes(t reflect.Type, key, name string) []string {
	var found []string
	for f := range t.Fields() {
		if keyOf(f) == name {
			found = append(found, key)
		}
		inner, innerKey := pointee(f.Type), child(key, keyOf(f))
		if inner.Kind() == reflect.Slice {
			inner, innerKey = inner.Elem(), innerKey+"[]"
		}
		if inner.Kind() == reflect.Struct {
			found = append(found, homes(inner, innerKey, name)...)
		}
	}
	return found
}
