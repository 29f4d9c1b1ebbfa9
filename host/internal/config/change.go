package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// restartKeys are the keys and sections that a running host cannot change.
func restartKeys() []string {
	return []string{"listen", "admin", "stateDir", "replica", "proxyProtocol", "limits", "log.format", "decisionLog", "configSource"}
}

// NeedsRestart returns an error that names each key that differs between two
// Configs and that a reload cannot change. Both have their defaults filled in.
func NeedsRestart(running, next *Config) error {
	before, after := restartValues(running), restartValues(next)
	changed := map[string]bool{}
	for _, side := range []map[string]any{before, after} {
		for key := range side {
			if before[key] != after[key] {
				list, _, _ := strings.Cut(key, "[")
				changed[list] = true
			}
		}
	}
	if len(changed) == 0 {
		return nil
	}
	keys := slices.Sorted(maps.Keys(changed))
	return fmt.Errorf("changing %s needs a restart, so nothing was reloaded", strings.Join(keys, ", "))
}

func restartValues(c *Config) map[string]any {
	found, restart := map[string]any{}, restartKeys()
	values(reflect.ValueOf(c), "", func(key string, v reflect.Value) {
		for section := key; section != ""; section = parent(section) {
			if slices.Contains(restart, section) {
				found[key] = v.Interface()
			}
		}
	})
	return found
}

// Clone returns a copy that shares no list, map or section with c.
func (c *Config) Clone() *Config {
	clone := *c
	unshare(reflect.ValueOf(&clone).Elem())
	return &clone
}

// unshare replaces all that v refers to with copies.
func unshare(v reflect.Value) {
	copyOf := func(original reflect.Value) reflect.Value {
		clone := reflect.New(original.Type()).Elem()
		clone.Set(original)
		unshare(clone)
		return clone
	}
	if !v.CanSet() || v.IsZero() {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			unshare(field)
		}
	case reflect.Pointer:
		v.Set(copyOf(v.Elem()).Addr())
	case reflect.Interface:
		v.Set(copyOf(v.Elem()))
	case reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			unshare(v.Index(i))
		}
	case reflect.Map:
		clone := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			clone.SetMapIndex(key, copyOf(value))
		}
		v.Set(clone)
	}
}
