"""The provider among the rest of a program and a machine: options, signals, forks and mishaps."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_radiance as radiance
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph
from test_provider import (
    CACHE,
    DENSE,
    RELEASED,
    SIGNATURE,
    SILENT,
    WEIGHTS,
    Case,
    places,
    rows,
    session,
)

import graph
import provider

TOOLS = Path(sys.executable).parent
CHAIN = graph.build(17, SIGNATURE, ["a = Abs(x)", "b = Tanh(a)", "y = Abs(b)"], {})
BRANCH = "{0}_branch = {0}_graph () => (float[n, 64] {0}_out) {{ {0}_out = {1} }}"
IF = f"If<{BRANCH.format('then', 'MatMul(x, w)')}, {BRANCH.format('else', 'Abs(x)')}>(c)"
CHOICE = "(float[n, 64] x, bool c) => (float[n, 64] y)"
# Only so that a hang ends.
PATIENCE = 300


def end_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Machine(Case):
    """Has a temporary folder, a cache and a compiler of its own."""

    def setUp(self):
        super().setUp()
        self.temporary, self.cache = self.folder / "temporary", self.folder / "cache"
        self.temporary.mkdir()
        self.choices = {"compiler": str(self.folder), "cache": str(self.cache)}
        (self.folder / "model.onnx").write_bytes(CHAIN)

    def install_compiler(self, first):
        """It runs the shell's command `first`, and then the real compiler."""
        (self.folder / "iree-compile").write_text(f"""#!/bin/sh
            [ "$1" = --version ] && exit
            here={self.folder}
            echo >>$here/calls
            {first}
            exec {TOOLS}/iree-compile "$@"
        """)
        (self.folder / "iree-compile").chmod(0o755)
        (self.folder / "calls").write_text("")

    def calls(self):
        return len((self.folder / "calls").read_text())

    def start(self, *command, **variables):
        variables = os.environ | {"TMPDIR": str(self.temporary), **variables}
        # Its thread would hang a forked child, and it has files of its own.
        variables["ORT_DISABLE_TELEMETRY"] = "1"
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            umask=0,
        )
        self.enterContext(process)
        self.addCleanup(end_group, process)
        return process

    def start_python(self, script, **variables):
        start = "import os, signal, sys, numpy as np, onnxruntime as ort, provider\n"
        start += "devices, options = provider.devices(), ort.SessionOptions()\n"
        return self.start(sys.executable, "-B", "-c", start + script, **variables)

    def output_of(self, process, status=0):
        output, _ = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, status, output)
        return output


class Initializers(Case):
    NEW = ort.OrtValue.ortvalue_from_numpy(WEIGHTS["w"] + 1)

    def make(self, model, adjust):
        options, report = ort.SessionOptions(), self.folder / "report.json"
        options.log_severity_level = SILENT
        choices = {"cache": CACHE.name, "report": str(report)}
        options.add_provider_for_devices(provider.devices(), choices)
        adjust(options)
        inner = ort.InferenceSession(model, options, enable_fallback=False)
        return provider.Session(inner, json.loads(report.read_text())["nodes"])

    def replace(self, options):
        options.add_initializer("w", self.NEW)

    def assert_replaced(self, made, *others):
        expected = np.maximum(rows(3) @ self.NEW.numpy(), 0)
        np.testing.assert_allclose(made.run(rows(3), *others)[0], expected, atol=1e-4)

    def with_w_as_an_input(self):
        signature = "(float[n, 64] x, float[64, 64] w) => (float[n, 64] y)"
        return graph.build(17, signature, ["a = MatMul(x, w)", "y = Relu(a)"], WEIGHTS)

    def test_a_node_whose_initializer_the_session_replaces_stays_on_the_cpu(self):
        for kind, model in [("constant", DENSE), ("input", self.with_w_as_an_input())]:
            with self.subTest(kind):
                made = self.make(model, self.replace)
                self.assert_replaced(made)
                self.assertIn('the session replaces "w"', places(made)["MatMul"])
                self.assertEqual(places(made)["Relu"], 0)

    def test_so_does_one_within_a_branch(self):
        model = graph.build(17, CHOICE, [f"a = {IF}", "y = Relu(a)"], WEIGHTS)
        self.assert_replaced(self.make(model, self.replace), np.array(True))

    def test_external_initializers_go_to_the_device(self):
        path = self.folder / "model.onnx"
        onnx.save(onnx.load_from_string(DENSE), path, save_as_external_data=True)
        made = self.make(path, lambda options: options.add_external_initializers(["w"], [self.NEW]))
        self.assertEqual(made.on_device, 2)
        self.assert_replaced(made)

    def test_an_initializer_that_is_an_input_may_be_given_in_any_run(self):
        made = session(self.with_w_as_an_input())
        self.assertEqual(made.on_device, 2)
        for given in [{}, {"w": self.NEW.numpy()}, {}]:
            [found] = made.inner.run(None, {"x": rows(3), **given})
            expected = np.maximum(rows(3) @ (WEIGHTS | given)["w"], 0)
            np.testing.assert_allclose(found, expected, atol=1e-4)

    def test_an_epcontext_model_refuses_to_have_its_weights_replaced(self):
        saved = self.folder / "saved.onnx"
        session(DENSE, {"ep.context_enable": "1", "ep.context_file_path": str(saved)})
        with self.assertRaisesRegex(Fail, 'the session replaces "w"'):
            self.make(saved, self.replace)


class Forks(Machine):
    def test_a_child_may_drop_a_session_or_exit_or_make_its_own(self):
        script = f"""
ort.set_default_logger_severity({SILENT})
options.add_provider_for_devices(devices[:1], {{"cache": "{CACHE.name}"}})
# ONNX Runtime's own pool of threads would hang the child.
options.intra_op_num_threads = 1
make = lambda: ort.InferenceSession("model.onnx", options, enable_fallback=False)
run = lambda made: made.run(None, {{"x": np.ones((2, 64), np.float32)}})[0]
inherited, value = make(), ort.OrtValue.ortvalue_from_shape_and_type([4], np.float32, "npu")
expected = run(inherited)
for deed in ["exit", "drop", "run", "make"]:
    if child := os.fork():
        print(deed, os.waitpid(child, 0)[1], (run(inherited) == expected).all(), flush=True)
        continue
    signal.alarm({PATIENCE // 10})
    if deed == "drop":
        del inherited, value
    if deed == "run":
        np.testing.assert_raises_regex(Exception, "before a fork", run, inherited)
    if deed == "make":
        assert (run(make()) == expected).all()
    sys.exit()
"""
        for uri in ["radiance://direct", self.serve()[1]]:
            output = self.output_of(self.start_python(script, NPU_DEVICE=uri))
            self.assertEqual(output, "exit 0 True\ndrop 0 True\nrun 0 True\nmake 0 True\n")


class Policies(Machine):
    def test_no_policy_chooses_the_emulator(self):
        for name, policy in ort.OrtExecutionProviderDevicePolicy.__members__.items():
            with self.subTest(name):
                provider.devices()
                options = ort.SessionOptions()
                options.log_severity_level = SILENT
                options.set_provider_selection_policy(policy)
                inner = ort.InferenceSession(DENSE, options, enable_fallback=False)
                self.assertNotIn(radiance.get_ep_name(), inner.get_providers())
                self.assert_right(provider.Session(inner, []), DENSE)

    def test_a_policy_chooses_a_device_that_may_be_hardware(self):
        script = """
options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_NPU)
ort.InferenceSession("model.onnx", options, enable_fallback=False)
"""
        process = self.start_python(script, NPU_DEVICE="radiance://kmod/99?cors=1")
        self.assertRegex(self.output_of(process, 1), "radiance: .*cors")


class SavedModels(Case):
    def save(self, model, name="saved.onnx"):
        path = self.folder / name
        session(model, {"ep.context_enable": "1", "ep.context_file_path": str(path)})
        return path

    def assert_invalid(self, model, cause):
        with self.subTest(cause), self.assertRaisesRegex(InvalidGraph, cause):
            session(model, compiler="/nowhere")

    def test_a_file_that_does_not_fit_is_an_invalid_graph(self):
        saved, _ = self.save(DENSE), self.save(CHAIN, "other.onnx")
        [file], [other] = self.folder.glob("saved_*.bin"), self.folder.glob("other_*.bin")
        whole = file.read_bytes()
        for contents, cause in [
            (whole[:-9], "cut short"),
            (whole[:-1] + bytes([whole[-1] ^ 1]), "damaged"),
            (whole[:16] + b"\2" + whole[17:], "version 2"),
            (other.read_bytes(), "that of another node"),
        ]:
            file.write_bytes(contents)
            self.assert_invalid(saved, cause)
        file.unlink()
        self.assert_invalid(saved, "No such file")

    def test_a_module_for_another_device_is_an_invalid_graph(self):
        target = self.folder / "host.yaml"
        flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]
        target.write_text(json.dumps({"generic": flags}))
        (self.folder / "add.mlir").write_text("""
            func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
              %y = arith.addf %x, %x : tensor<4xf32>
              return %y : tensor<4xf32>
            }""")
        subprocess.run(
            ["npu", "compile", "add.mlir", "--target", target],
            cwd=self.folder,
            env=os.environ | {"NPU_CACHE_DIR": str(self.folder)},
            capture_output=True,
            check=True,
        )
        [entry] = (self.folder / "modules").iterdir()
        node = onnx.helper.make_node(
            "EPContext",
            ["x"],
            ["y"],
            domain="com.microsoft",
            source=radiance.get_ep_name(),
            ep_cache_context=entry.read_bytes(),
        )
        model = onnx.load_from_string(CHAIN)
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        del model.graph.node[:]
        model.graph.node.append(node)
        self.assert_invalid(model.SerializeToString(), "vmvx")

    def test_ports_that_do_not_fit_are_an_invalid_graph(self):
        def add_input(main):
            node = next(node for node in main.node if node.op_type == "EPContext")
            node.input.append("more")
            main.input.append(onnx.helper.make_tensor_value_info("more", 1, [1]))

        def change_type(main):
            main.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT32

        def change_size(main):
            main.input[0].type.tensor_type.shape.dim[1].dim_value = 32

        saved = self.save(DENSE)
        for file in RELEASED.glob("*.bin"):
            (self.folder / file.name).write_bytes(file.read_bytes())
        for original, change, cause in [
            (saved, add_input, "it has 2 inputs, and its module has 1"),
            (saved, change_type, '"y" is int32'),
            (saved, change_size, r'"x" is float\w*\[\?, 32\]'),
            (RELEASED / "context.onnx", add_input, r"it has \d inputs, and its module has \d"),
        ]:
            model = onnx.load(original)
            change(model.graph)
            onnx.save(model, self.folder / "changed.onnx")
            self.assert_invalid(self.folder / "changed.onnx", cause)

    def test_what_was_left_on_the_cpu_needs_no_compiler_either(self):
        nodes = [f"a = {IF.replace('MatMul(x, w)', 'Neg(x)')}", "y = Relu(a)"]
        model = graph.build(17, CHOICE, nodes, {})
        made = session(self.save(model), compiler="/nowhere")
        self.assert_right(made, model, rows(2), np.array(True))


class Interrupts(Machine):
    def interrupt(self, send, setup="", then=""):
        """Sends SIGINT to a program whose compiler would never end."""
        wait = "touch $TMPDIR/litter $here/started; exec sleep 3600"
        self.install_compiler(f'exec flock $here/lock sh -c "{wait}"')
        # A shell's background job starts with the signal ignored.
        script = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
{setup}
options.add_provider_for_devices(devices, {self.choices})
try:
    ort.InferenceSession("model.onnx", options)
    print("went on")
except Exception as error:
    print(error)
{then}
"""
        process = self.start_python(script)
        while not (self.folder / "started").exists():
            self.assertIsNone(process.poll())
            time.sleep(0.05)
        send(process.pid, signal.SIGINT)
        output, _ = process.communicate(timeout=PATIENCE // 10)
        # The compiler has the lock for as long as it lives.
        subprocess.run(
            ["flock", "-w", str(PATIENCE // 10), self.folder / "lock", "true"], check=True
        )
        self.assertNotIn("went on", output)
        self.assertEqual((self.calls(), list(self.temporary.iterdir())), (1, []))
        self.assertFalse(self.cache.exists())
        return process.returncode, output

    def test_ctrl_c_in_a_terminal_raises_keyboard_interrupt(self):
        self.assertIn("KeyboardInterrupt", self.interrupt(os.killpg)[1])

    def test_so_does_a_signal_to_python_alone(self):
        self.assertIn("KeyboardInterrupt", self.interrupt(os.kill)[1])

    def test_a_programs_own_handler_hears_of_it_and_stays(self):
        setup = "signal.signal(signal.SIGINT, lambda *_: print('heard'))"
        status, output = self.interrupt(os.kill, setup, "signal.raise_signal(signal.SIGINT)")
        self.assertEqual((status, output.count("heard")), (0, 2))
        self.assertIn("the compilation was interrupted", output)

    def test_a_program_with_no_handler_ends_by_the_signal(self):
        status, _ = self.interrupt(os.kill, "signal.signal(signal.SIGINT, signal.SIG_DFL)")
        self.assertEqual(status, -signal.SIGINT)

    def test_a_program_that_ignores_it_goes_on(self):
        self.install_compiler("kill -INT 0")
        script = "signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        script += f"print(provider.on_device('model.onnx', **{self.choices}).on_device)"
        self.assertEqual(self.output_of(self.start_python(script)), "3\n")


class Mishaps(Machine):
    def test_a_missing_compiler_is_an_error(self):
        for model in [DENSE, graph.build(17, CHOICE, [f"y = {IF}"], WEIGHTS)]:
            with self.assertRaisesRegex(Fail, "cannot find iree-compile"):
                session(model, **self.choices)

    def test_a_compiler_in_trouble_is_an_error_and_is_neither_searched_nor_cached(self):
        # It gets the flags of the real one, with another linker.
        with_linker = f"""for word; do shift; case $word in *linker-path=*) word=${{word%%=*}}=LINKER;; esac
            set -- "$@" "$word"; done; exec {TOOLS}/iree-compile "$@" """
        for first, cause, calls in [
            ("echo libIREECompiler.so: invalid ELF header; exit 127", "invalid ELF header", 1),
            ("echo something new; exit 1", "something new", 1),
            ("exit 0", "wrote no output", 1),
            ("kill -KILL $$", "SIGKILL", 1),
            ("exit 247", "SIGKILL", 1),
            ("kill -SEGV $$", "SIGSEGV", 2),
            ('ln -s /dev/full "$3"', "No space left on device", 1),
            (with_linker.replace("LINKER", "/nowhere"), "/nowhere: .*not found", 1),
        ]:
            with self.subTest(cause):
                self.install_compiler(first)
                with self.assertRaisesRegex(Fail, cause):
                    session(CHAIN, **self.choices)
                self.assertEqual((self.calls(), self.cache.exists()), (calls, False))

    def test_a_temporary_folder_that_takes_nothing_is_an_error(self):
        script = f"provider.on_device('model.onnx', cache='{self.cache}')"
        process = self.start_python(script, TMPDIR="/nowhere")
        self.assertRegex(self.output_of(process, 1), 'FAIL : .*cannot make a folder in "/nowhere"')

    def test_a_refusal_by_the_real_compiler_or_the_linker_is_cached(self):
        model = graph.build(17, SIGNATURE, ["y = Abs(x)"], {})
        for operation, cause in [("arith.trunci", "cannot compile"), ("math.exp", "cannot run")]:
            (self.folder / "other.mlir").write_text(f"""
                func.func @main(%x: tensor<4xf64>) -> tensor<4xf64> {{
                  %y = "{operation}"(%x) : (tensor<4xf64>) -> tensor<4xf64>
                  return %y : tensor<4xf64>
                }}""")
            self.install_compiler(f'cp $here/other.mlir "$1" # {operation}')
            for _ in range(2):
                self.assertIn(cause, places(session(model, **self.choices))["Abs"])
                self.assertEqual(self.calls(), 1)

    def test_a_crash_on_one_model_is_searched_for_and_not_cached(self):
        self.install_compiler('grep -qi tanh "$1" && [ ! -e $here/mended ] && kill -SEGV $$')
        made = session(CHAIN, **self.choices)
        self.assertEqual([node["subgraph"] for node in made.nodes], [0, None, 1])
        self.assertIn("SIGSEGV", places(made)["Tanh"])
        (self.folder / "mended").touch()
        self.assertEqual(session(CHAIN, **self.choices).on_device, 3)

    def test_a_device_that_is_lost_meanwhile_is_an_error(self):
        server, uri = self.serve()
        self.install_compiler(f"kill {server.pid}")
        with self.assertRaisesRegex(Fail, "cannot load a module on radiance://rpc"):
            session(CHAIN, uri=uri, **self.choices)
        self.assertEqual(self.calls(), 1)

    def test_so_is_one_that_an_idle_session_still_has_open(self):
        server, uri = self.serve()
        idle = session(DENSE, uri=uri)
        server.terminate()
        server.wait()
        with self.assertRaisesRegex(Exception, "radiance: .*npu.sock"):
            session(DENSE, uri=uri)
        del idle


class Privacy(Machine):
    def test_what_is_written_in_the_temporary_folder_and_the_cache_is_private(self):
        # What is in a private folder is private. The compiler has files of its own.
        look = f"stat -c %a $(find {self.temporary} -mindepth 1 -maxdepth 1) >>$here/modes"
        self.install_compiler(f"touch $TMPDIR/own; {look}")
        variables = {"NPU_CACHE_DIR": str(self.cache), "VIRTUAL_ENV": str(self.folder / "venv")}
        (self.folder / "venv").mkdir()
        (self.folder / "venv/bin").symlink_to(self.folder)
        script = f"provider.on_device('model.onnx', compiler='{self.folder}')"
        self.output_of(self.start_python(script, **variables))
        self.output_of(self.start("npu", "compile", "model.onnx", **variables))

        self.assertEqual(self.calls(), 2)
        self.assertEqual(set((self.folder / "modes").read_text().split()), {"700"})
        self.assertEqual(list(self.temporary.iterdir()), [])
        kept = [self.cache, *self.cache.rglob("*")]
        self.assertGreaterEqual(len(kept), 4)
        self.assertEqual([path for path in kept if path.stat().st_mode & 0o077], [])
