{{- define "rackqual.name" -}}
{{ .Release.Name | trunc 24 | trimAll "-." }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "rackqual.labels" -}}
app.kubernetes.io/name: rackqual
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* One argument. Kubernetes would expand $(NAME) in it. */}}
{{- define "rackqual.argument" -}}
{{ . | replace "$" "$$" | quote }}
{{- end }}

{{- define "rackqual.pod" -}}
automountServiceAccountToken: false
# For the host's ports in /sys, and for DPUs that only the host can reach.
hostNetwork: true
tolerations: {{ toJson .Values.tolerations }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- with .Values.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "rackqual.container" -}}
name: rackqual
image: {{ printf "%s:%v" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  privileged: {{ .Values.privileged }}
{{- end }}
