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

{{/* A Job cannot be changed, so each revision has its own. This name also suits a Service. */}}
{{- define "rackqual.fabric" -}}
fabric-{{ include "rackqual.name" . | replace "." "-" }}-{{ .Release.Revision }}
{{- end }}

{{- define "rackqual.pod" -}}
# For the host's ports in /sys, and for DPUs that only the host can reach.
hostNetwork: true
{{ include "rackqual.anyNetworkPod" . }}
{{- end }}

{{- define "rackqual.anyNetworkPod" -}}
automountServiceAccountToken: false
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

{{/* JSON of the GPUs that each node offers. One whose device plugin has not started lists no count. */}}
{{- define "rackqual.offered" -}}
{{- $offered := dict }}
{{- if .Values.active.fitToNode }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $_ := set $offered .metadata.name (dig "status" "allocatable" $.Values.gpuResource "" .) }}
{{- end }}
{{- end }}
{{- toJson $offered }}
{{- end }}

{{/* JSON of the GPUs that each node has, if it offers fewer. A count of slices or shares is no count of GPUs. */}}
{{- define "rackqual.short" -}}
{{- $short := dict }}
{{- if .Values.active.fitToNode }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $has := dig "status" "capacity" $.Values.gpuResource "0" . | int64 }}
{{- $offers := dig "status" "allocatable" $.Values.gpuResource "0" . | int64 }}
{{- $product := dig "metadata" "labels" "nvidia.com/gpu.product" "" . }}
{{- $replicas := dig "metadata" "labels" "nvidia.com/gpu.replicas" "1" . | int64 }}
{{- if and (lt $offers $has) (le $replicas 1) (not (regexMatch "-MIG-|-SHARED$" $product)) }}
{{- $_ := set $short .metadata.name (toString $has) }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $short }}
{{- end }}

{{/* Takes the root. The commonest count among the listed nodes, and the lower of two that tie. */}}
{{- define "rackqual.usualGpus" -}}
{{- $offered := fromJson (include "rackqual.offered" .) }}
{{- $tally := dict }}
{{- range .Values.nodes }}
{{- with int64 (get $offered .name) }}
{{- $_ := set $tally (toString .) (add1 (get $tally (toString .))) }}
{{- end }}
{{- end }}
{{- $usual := int64 .Values.unknownGpus }}
{{- $most := 0 }}
{{- range $gpus, $nodes := $tally }}
{{- if or (gt $nodes $most) (and (eq $nodes $most) (lt (int64 $gpus) $usual)) }}
{{- $usual = int64 $gpus }}
{{- $most = $nodes }}
{{- end }}
{{- end }}
{{- $usual }}
{{- end }}
