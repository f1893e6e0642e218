apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rackqual.name" . }}-plans
  labels: {{- include "rackqual.labels" (list . "plans") | nindent 4 }}
data:
  active.toml: {{ quote .Values.active.plan }}
  passive.toml: {{ quote .Values.passive.plan }}
