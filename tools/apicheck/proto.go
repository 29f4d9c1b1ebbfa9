package main

import (
	"context"
	"fmt"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// protoFacts states names as well as numbers and types, because plugins are
// built from code that is generated from the file.
func protoFacts(root, file string) ([]string, error) {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{root}})}
	files, err := compiler.Compile(context.Background(), file)
	if err != nil {
		return nil, err
	}
	return declarations(files[0]), nil
}

// scope is a file or a message.
type scope interface {
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
}

func declarations(s scope) (facts []string) {
	for i := range s.Enums().Len() {
		enum := s.Enums().Get(i)
		for j := range enum.Values().Len() {
			value := enum.Values().Get(j)
			facts = append(facts, fmt.Sprintf("proto %s.%s = %d", enum.FullName(), value.Name(), value.Number()))
		}
	}
	for i := range s.Messages().Len() {
		message := s.Messages().Get(i)
		facts = append(facts, fmt.Sprintf("proto %s message", message.FullName()))
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			facts = append(facts, fmt.Sprintf("proto %s = %d %s", field.FullName(), field.Number(), fieldType(field)))
		}
		facts = append(facts, declarations(message)...)
	}
	return facts
}

func fieldType(field protoreflect.FieldDescriptor) string {
	name := field.Kind().String()
	if field.Message() != nil {
		name = string(field.Message().FullName())
	} else if field.Enum() != nil {
		name = string(field.Enum().FullName())
	}
	switch {
	case field.IsPacked():
		return "packed " + name
	case field.Cardinality() == protoreflect.Repeated:
		return "repeated " + name
	case field.HasOptionalKeyword():
		return "optional " + name
	case field.ContainingOneof() != nil:
		return fmt.Sprintf("%s in oneof %s", name, field.ContainingOneof().Name())
	}
	return name
}
