{{- $fabric := .Values.fabric }}
{{- if and $fabric.enabled .Values.nodes }}
{{- $name := include "rackqual.fabric" . }}
{{- $gpus := toString $fabric.gpus }}
{{- if eq $gpus "all" }}
{{- $gpus = include "rackqual.usualGpus" . }}
{{- end }}
{{- $labels := include "rackqual.labels" (list . "fabric") }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
stringData:
  key: rackqual-private-key-1:{{ randAlphaNum 64 | sha256sum }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  fabric.sh: {{ .Files.Get "fabric.sh" | quote }}
  fabric.toml: {{ quote $fabric.plan }}
  topology: {{ quote $fabric.topology }}
  nodes: |
    {{- range .Values.nodes }}
    {{ .name }}
    {{- end }}
---
# The name by which the agents call the controller.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: {{ $name }}
    batch.kubernetes.io/job-completion-index: "0"
  ports:
    - {name: agents, protocol: UDP, port: {{ int64 $fabric.port }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  completionMode: Indexed
  completions: {{ len .Values.nodes }}
  parallelism: {{ len .Values.nodes }}
  # A pod that fails is not tried again, and ends no other.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: {{ int64 $fabric.deadlineSeconds }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson $fabric.annotations }}
    spec:
      {{- include "rackqual.anyNetworkPod" . | nindent 6 }}
      hostNetwork: {{ $fabric.hostNetwork }}
      dnsPolicy: ClusterFirstWithHostNet
      restartPolicy: Never
      {{- with $fabric.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if $fabric.nodeSelector }}
      nodeSelector: {{ toJson $fabric.nodeSelector }}
      {{- else }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range .Values.nodes }}
              - matchFields: [{key: metadata.name, operator: In, values: [{{ quote .name }}]}]
              {{- end }}
      {{- end }}
      containers:
        - {{- include "rackqual.container" . | nindent 10 }}
            capabilities: {add: {{ toJson $fabric.capabilities }}}
          command: [sh, /etc/rackqual/fabric.sh]
          args:
            - --inventory=/etc/rackqual/nodes
            {{- if $fabric.plan }}
            - --plan=/etc/rackqual/fabric.toml
            {{- end }}
            {{- if $fabric.topology }}
            - --topology=/etc/rackqual/topology
            {{- end }}
            {{- range $fabric.flags }}
            - {{ include "rackqual.argument" . }}
            {{- end }}
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: CONTROLLER, value: {{ $name }}}
            - {name: PORT, value: {{ int64 $fabric.port | quote }}}
            - {name: WAIT, value: {{ printf "%ds" (int64 $fabric.waitSeconds) }}}
            - {name: KEY_FILE, value: /etc/rackqual-job/key}
            - {name: RESULTS, value: /var/lib/rackqual/fabric}
          # A node has the port only once, so no two of these pods share a node.
          ports:
            - {protocol: UDP, containerPort: {{ int64 $fabric.port }}, hostPort: {{ int64 $fabric.port }}}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ merge (dict "limits" (dict $.Values.gpuResource $gpus)) $fabric.resources | toJson }}
          volumeMounts:
            - {name: files, mountPath: /etc/rackqual}
            - {name: key, mountPath: /etc/rackqual-job}
            - {name: state, mountPath: /var/lib/rackqual}
            # NCCL needs more than a container's usual 64 MiB.
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: files
          configMap: {name: {{ $name }}}
        - name: key
          secret: {secretName: {{ $name }}, defaultMode: 256}
        - name: state
          hostPath: {path: {{ quote .Values.stateDirectory }}, type: DirectoryOrCreate}
        - name: shared-memory
          emptyDir: {medium: Memory}
{{- end }}
