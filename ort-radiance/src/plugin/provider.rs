//! One session's provider: it claims subgraphs, and then makes a kernel of each.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ffi::c_char;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use compile::graph::Graph;
use compile::model::{Compiler, Format, Model, Package};
use compile::partition::{self, Failure, Plan, Report, Subgraph, Summary};
use compile::staging;
use runtime::{Device, ErrorKind, Module, SharedModules};

use super::Class;
use super::allocator::Allocator;
use super::kernel::{Kernel, Program};
use crate::compiler::{self, Progress};
use crate::options::Options;
use crate::ort::graph::{Lent, Nesting};
use crate::ort::{self, *};
use crate::standby::Standby;
use crate::{NAME, context, lock};

static MODULES: SharedModules = SharedModules::new();

pub struct Provider {
    device: Arc<Device>,
    options: Options,
    memory: *const OrtMemoryInfo,
    logger: Logger,
    /// For the graph that was last offered, each by the id of one of its nodes.
    claims: Mutex<HashMap<usize, Program>>,
    report: Mutex<Report<Nesting>>,
}

impl Class for Provider {
    type Table = OrtEp;
}

fn names<'a>(graph: &Graph, values: impl IntoIterator<Item = &'a usize>) -> Vec<String> {
    values.into_iter().map(|&value| graph.values[value].name.clone()).collect()
}

impl Provider {
    pub fn create(
        uri: &str,
        options: Options,
        memory: *const OrtMemoryInfo,
        logger: Logger,
    ) -> Result<*mut OrtEp> {
        let (device, (claims, report)) = (Device::open(uri)?, Default::default());
        let provider = Self { device, options, memory, logger, claims, report };
        // A mistake in an option is an error now, and not a reason to use the CPU later.
        provider.options.read_target(provider.device.geometry())?;
        provider.write_report()?;
        Ok(provider.into_object(OrtEp {
            ort_version_supported: ORT_API_VERSION,
            GetName: Some(name),
            GetCapability: Some(get_capability),
            Compile: Some(compile),
            ReleaseNodeComputeInfos: Some(release_kernels),
            CreateAllocator: Some(create_allocator),
            ..Default::default()
        }))
    }

    /// Gives the nodes of each subgraph that it wants.
    fn claim(&self, Lent { graph, path, nesting, .. }: &Lent) -> Result<Vec<Vec<usize>>> {
        let compiler = LazyCell::new(|| {
            compiler::create(&self.options, self.device.geometry(), path.as_deref())
        });
        let Plan { subgraphs, reasons } = partition::plan(graph, |subgraph| {
            self.check_nesting(nesting).map_err(|why| Failure::Unable(why.to_owned()))?;
            let compiler =
                compiler.as_ref().map_err(|error| Failure::Unable(format!("{error:#}")))?;
            self.build(compiler, &partition::export(graph, subgraph))
        });
        let claim = |(subgraph, module): &(Subgraph, Arc<Module>)| {
            let standby = subgraph
                .nodes
                .iter()
                .any(|&node| graph.is_dynamic(&graph.nodes[node]))
                .then(|| Standby::new(&partition::export(graph, subgraph)));
            let standby = standby.and_then(|made| made.map_err(|error| self.warn(error)).ok());
            let ports = [&subgraph.inputs, &subgraph.outputs].map(|values| names(graph, values));
            (graph.nodes[subgraph.nodes[0]].id, Program { module: module.clone(), standby, ports })
        };
        *lock(&self.claims) = subgraphs.iter().map(claim).collect();

        // These are loaded later, where an error reaches the user.
        let saved = graph
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| !node.is_taken && context::is_ours(node));
        let groups = subgraphs.into_iter().map(|(subgraph, _)| subgraph.nodes);
        let groups: Vec<_> = groups.chain(saved.map(|(index, _)| vec![index])).collect();
        let summary = lock(&self.report).add(nesting, graph, &groups, &reasons);
        self.log(&summary);
        self.write_report().unwrap_or_else(|error| self.warn(error));
        Ok(groups)
    }

    fn log(&self, summary: &Summary) {
        let mut level = ORT_LOGGING_LEVEL_INFO;
        for (node, why) in summary.on_cpu() {
            let message = format_args!("{} {:?} stays on the CPU: {why}", node.operator, node.name);
            self.logger.say(ORT_LOGGING_LEVEL_INFO, message);
            level = ORT_LOGGING_LEVEL_WARNING;
        }
        self.logger.say(level, format_args!("{summary}"));
    }

    fn write_report(&self) -> Result<()> {
        let Some(path) = &self.options.report else { return Ok(()) };
        let json = lock(&self.report).to_json(self.device.uri());
        staging::write(path, json.as_bytes()).with_context(|| format!("cannot write {path:?}"))
    }

    fn warn(&self, error: anyhow::Error) {
        self.logger.say(ORT_LOGGING_LEVEL_WARNING, format_args!("{error:#}"));
    }

    fn check_nesting(&self, nesting: &Nesting) -> Result<(), &'static str> {
        match nesting.as_ref().map(|(operator, _)| &**operator) {
            Some(_) if self.options.writes_context => {
                Err("an EPContext node cannot be within another node")
            }
            None | Some("If" | "Loop" | "Scan") => Ok(()),
            // ONNX Runtime may yet copy it into the expansion of that function.
            Some(_) => Err("it is within a function's node"),
        }
    }

    fn build(&self, compiler: &Compiler, onnx: &[u8]) -> Result<Arc<Module>, Failure> {
        let model = Model::new(onnx, Format::Onnx);
        let load = || {
            let package =
                compiler.compile(&model, &Progress { logger: self.logger, bytes: onnx.len() })?;
            self.load(package).map_err(|error| match error.kind() {
                ErrorKind::DeviceLost => Failure::Unable(error.to_string()),
                _ => Failure::Refused {
                    why: format!("the device refuses it: {error}"),
                    operator: None,
                },
            })
        };
        MODULES.get_or_load(&self.device, compiler.key(&model)?.into(), load)
    }

    fn load(&self, package: Package) -> runtime::Result<Module> {
        let (size, uri) = (package.stored().len(), self.device.uri());
        self.logger
            .say(ORT_LOGGING_LEVEL_INFO, format_args!("loading a module of {size} bytes on {uri}"));
        Module::load(&self.device, package)
    }

    /// The graph has just the nodes of one subgraph that [`Self::claim`] gave.
    fn program_for(&self, Lent { graph, path, .. }: &Lent) -> Result<Program> {
        let Some(node) = graph.nodes.iter().find(|node| context::is_ours(node)) else {
            let claim = graph.nodes.iter().find_map(|node| lock(&self.claims).remove(&node.id));
            return claim.context("it was not asked for this subgraph");
        };
        let module = context::read(node, path.as_deref(), &self.options).and_then(|package| {
            Ok(MODULES.get_or_load(&self.device, package.digest().into(), || self.load(package))?)
        });
        let module =
            module.with_context(|| format!("cannot load the EPContext node {:?}", node.name))?;
        let ports =
            [&node.inputs, &node.outputs].map(|values| names(graph, values.iter().flatten()));
        Ok(Program { module, standby: None, ports })
    }
}

extern "C" fn name(_: *const OrtEp) -> *const c_char {
    NAME.as_ptr()
}

unsafe extern "C" fn get_capability(
    this: *mut OrtEp,
    graph: *const OrtGraph,
    answer: *mut OrtEpGraphSupportInfo,
) -> *mut OrtStatus {
    // SAFETY: the interface's contract.
    guard(|| unsafe {
        let lent = ort::graph::read(graph)?;
        Provider::of(this).claim(&lent)?.into_iter().try_for_each(|group| {
            // A module has its weights within it.
            let drop_constant_initializers = !context::is_ours(&lent.graph.nodes[group[0]]);
            let options = OrtNodeFusionOptions { ort_version_supported: ORT_API_VERSION, drop_constant_initializers };
            let nodes: Vec<_> = group.into_iter().map(|node| lent.objects[node]).collect();
            call!(ep_api() => EpGraphSupportInfo_AddNodesToFuse(answer, nodes.as_ptr(), nodes.len(), &options))
        })
    })
}

unsafe extern "C" fn compile(
    this: *mut OrtEp,
    graphs: *mut *const OrtGraph,
    fused: *mut *const OrtNode,
    count: usize,
    kernels: *mut *mut OrtNodeComputeInfo,
    saved: *mut *mut OrtNode,
) -> *mut OrtStatus {
    // SAFETY: the interface's contract, by which each array has `count` entries.
    guard(|| unsafe {
        let provider @ Provider { options, logger, .. } = Provider::of(this);
        for (index, (&graph, &fused)) in
            slice(graphs, count).iter().zip(slice(fused, count)).enumerate()
        {
            let lent = ort::graph::read(graph)?;
            let program = provider.program_for(&lent)?;
            if options.writes_context {
                let node = context::write(
                    &text(get!(Node_GetName(fused))?),
                    program.module.bytes(),
                    lent.path.as_deref(),
                    options,
                )?;
                saved.add(index).write(ort::graph::write(&node, &program.ports)?.into_raw());
            }
            kernels.add(index).write(Kernel::create(program, &ort::graph::ports(fused)?, *logger)?);
        }
        Ok(())
    })
}

unsafe extern "C" fn release_kernels(
    _: *mut OrtEp,
    kernels: *mut *mut OrtNodeComputeInfo,
    count: usize,
) {
    // SAFETY: the interface's contract.
    unsafe { slice(kernels, count).iter().for_each(|&kernel| Kernel::release(kernel)) }
}

unsafe extern "C" fn create_allocator(
    this: *mut OrtEp,
    _: *const OrtMemoryInfo,
    out: *mut *mut OrtAllocator,
) -> *mut OrtStatus {
    // SAFETY: the interface's contract.
    guard(|| unsafe {
        let Provider { device, memory, logger, .. } = Provider::of(this);
        out.write(
            Allocator { uri: device.uri().to_owned(), info: *memory, logger: *logger }.create(),
        );
        Ok(())
    })
}
