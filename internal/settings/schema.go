package settings

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"sexton.dev/sexton/internal/policy"
)

// textFieldsOf finds where one version of a CRD allows a string, outside lists.
func textFieldsOf(crd *apiextensionsv1.CustomResourceDefinition, version string) (fields policy.TextFields) {
	var walk func(path string, schema *apiextensionsv1.JSONSchemaProps)
	walk = func(path string, schema *apiextensionsv1.JSONSchemaProps) {
		if schema.Type == "string" || schema.Type == "" {
			fields.Add(path)
		}
		if schema.AdditionalProperties != nil || schema.XEmbeddedResource || schema.XPreserveUnknownFields != nil && *schema.XPreserveUnknownFields {
			fields.AddBelow(path)
		}
		for name, property := range schema.Properties {
			walk(path+"."+name, &property)
		}
	}
	for _, v := range crd.Spec.Versions {
		if v.Name == version && v.Schema != nil && v.Schema.OpenAPIV3Schema != nil && !crd.Spec.PreserveUnknownFields {
			fields.AddBelow(".metadata")
			walk("", v.Schema.OpenAPIV3Schema)
		}
	}
	return fields
}
