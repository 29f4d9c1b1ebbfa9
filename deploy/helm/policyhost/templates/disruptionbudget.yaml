apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "policyhost.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "policyhost.selector" . | nindent 6 }}
