apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "policyhost.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "policyhost.config" . | nindent 4 }}
{{- if .Values.configSource.create }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "policyhost.name" . }}-policies
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "policyhost.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml (dict "policies" .Values.policies) | nindent 4 }}
{{- else if .Values.policies }}
{{- fail "policies would be ignored, because configSource.create is false" }}
{{- end }}
