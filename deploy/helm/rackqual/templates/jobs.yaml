{{- $active := .Values.active }}
{{- $nodes := ternary (list) .Values.nodes .Values.fabric.enabled }}
{{- $offered := dict }}
{{- $lacking := dict }}
{{- $usual := 0 }}
{{- if $nodes }}
{{- $offered = fromJson (include "rackqual.offered" .) }}
{{- $lacking = fromJson (include "rackqual.short" .) }}
{{- $usual = include "rackqual.usualGpus" . }}
{{- end }}
{{- range $nodes }}
{{- $has := get $offered .name }}
{{- $gpus := dig "gpus" $active.gpus . | toString | replace "all" (default $usual $has) | int64 }}
{{- with $has }}
{{- $gpus = min $gpus (int64 .) }}
{{- end }}
{{- $short := regexReplaceAll "[^a-z0-9]+" (lower .name) "-" | trunc 20 | trimAll "-" | default "node" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each revision has its own.
  name: {{ include "rackqual.name" $ }}-{{ $.Release.Revision }}-{{ $short }}-{{ sha256sum .name | trunc 8 }}
  labels: {{- include "rackqual.labels" (list $ "active") | nindent 4 }}
spec:
  # A second try would hide a fault that comes and goes.
  backoffLimit: 0
  activeDeadlineSeconds: {{ int64 $active.deadlineSeconds }}
  template:
    metadata:
      labels: {{- include "rackqual.labels" (list $ "active") | nindent 8 }}
    spec:
      {{- include "rackqual.pod" $ | nindent 6 }}
      restartPolicy: Never
      {{- with $active.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      # Unlike nodeName, this waits for the node's GPUs to be free.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields:
                  - {key: metadata.name, operator: In, values: [{{ quote .name }}]}
      containers:
        - {{- include "rackqual.container" $ | nindent 10 }}
          command: [rackqual, fleet, task]
          args:
            - {{ include "rackqual.argument" (print "--node=" .name) }}
            - --scratch=/var/lib/rackqual/runs
            - --keep
            - --
            {{- if $active.plan }}
            - --plan=/etc/rackqual/active.toml
            {{- end }}
            {{- if $active.keysSecret }}
            - --keys=/etc/rackqual-keys
            {{- end }}
            {{- if and (hasKey $lacking .name) (eq (dig "gpus" $active.gpus . | toString) "all") }}
            # The device plugin has found one of its GPUs unhealthy, and gives it to no pod.
            - --set=expect.gpus={{ get $lacking .name }}
            {{- end }}
            {{- range .dpus }}
            - {{ include "rackqual.argument" (print "--dpu=" .) }}
            {{- end }}
            {{- range $active.flags }}
            - {{ include "rackqual.argument" . }}
            {{- end }}
          # The log ends with the verdict.
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ merge (dict "limits" (dict $.Values.gpuResource (toString $gpus))) $active.resources | toJson }}
          volumeMounts:
            - {name: plans, mountPath: /etc/rackqual}
            - {name: state, mountPath: /var/lib/rackqual}
            {{- if $active.keysSecret }}
            - {name: keys, mountPath: /etc/rackqual-keys}
            {{- end }}
      volumes:
        - name: plans
          configMap: {name: {{ include "rackqual.name" $ }}-plans}
        - name: state
          hostPath: {path: {{ quote $.Values.stateDirectory }}, type: DirectoryOrCreate}
        {{- with $active.keysSecret }}
        - name: keys
          secret: {secretName: {{ quote . }}, defaultMode: 256}
        {{- end }}
{{- end }}
